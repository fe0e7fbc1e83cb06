//! The files that make up a tier's model.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;
use sha2::{Digest, Sha256};
use toolgate_core::extract::decode;
use toolgate_core::settings::from_json;

#[derive(Clone)]
pub struct ModelFiles {
    pub model: Cow<'static, [u8]>,
    pub tokenizer: Cow<'static, [u8]>,
    pub thresholds: Cow<'static, [u8]>,
    /// The same network in fp16, without its trained tensors.
    gpu_graph: Option<Cow<'static, [u8]>>,
}

/// These three have only the fields of ONNX's messages that lead to a tensor's name.
#[derive(Message)]
struct Model {
    #[prost(message, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Graph {
    #[prost(bytes, repeated, tag = "5")]
    initializer: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Tensor {
    #[prost(string, tag = "8")]
    name: String,
}

macro_rules! built_in {
    ($folder:literal) => {{
        // A constant would be copied into the binary wherever it is inlined.
        static FILES: [&[u8]; 3] = [
            include_bytes!(concat!("../../../models/", $folder, "/model.onnx")),
            include_bytes!(concat!("../../../models/", $folder, "/tokenizer.json")),
            include_bytes!(concat!("../../../models/", $folder, "/thresholds.json")),
        ];
        let [model, tokenizer, thresholds] = FILES.map(Cow::Borrowed);
        Self { model, tokenizer, thresholds, gpu_graph: None }
    }};
}

impl ModelFiles {
    pub fn tier2() -> Self {
        built_in!("tier2")
    }

    pub fn tier3() -> Self {
        static GPU_GRAPH: &[u8] = include_bytes!("../../../models/tier3/gpu.onnx");
        Self { gpu_graph: Some(GPU_GRAPH.into()), ..built_in!("tier3") }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read(&path).map(Cow::from).with_context(|| format!("can't read {}", path.display()))
        };
        Ok(Self {
            model: read("model.onnx")?,
            tokenizer: read("tokenizer.json")?,
            thresholds: read("thresholds.json")?,
            gpu_graph: folder.join("gpu.onnx").exists().then(|| read("gpu.onnx")).transpose()?,
        })
    }

    /// The model for CUDA. Protobuf merges messages that follow each other, and so gives the graph
    /// the trained tensors of `model`.
    pub fn gpu_model(&self) -> Result<Vec<u8>> {
        let Some(graph) = &self.gpu_graph else { return Ok(self.model.to_vec()) };
        let mut tensors = Model::decode(&*self.model)?;
        let is_trained =
            |it: &Vec<u8>| Tensor::decode(&**it).is_ok_and(|it| it.name.starts_with("trained."));
        tensors.graph.iter_mut().for_each(|graph| graph.initializer.retain(is_trained));
        Ok([graph.as_ref(), &tensors.encode_to_vec()].concat())
    }

    /// Changes with anything that could change a score, but not with how the JSON was saved.
    pub fn fingerprint(&self) -> Result<String> {
        let thresholds: serde_json::Value = from_json(decode(&self.thresholds, None).as_bytes())?;
        let mut hash = Sha256::new();
        for part in [&self.model, &self.tokenizer, thresholds.to_string().as_bytes()] {
            hash.update(Sha256::digest(part));
        }
        Ok(hex::encode(&hash.finalize()[..8]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gpu_graph_gets_each_trained_tensor_once() {
        let names = |model: &[u8]| -> Vec<String> {
            let tensors = Model::decode(model).unwrap().graph.unwrap().initializer;
            let names = tensors.iter().map(|it| Tensor::decode(&**it).unwrap().name);
            names.filter(|name| name.starts_with("trained.")).collect()
        };
        let files = ModelFiles::tier3();
        assert!(names(&files.model).len() > 100);
        assert_eq!(names(&files.gpu_model().unwrap()), names(&files.model));
    }
}
