use std::io::*;
fn main(){ let mut o=BufWriter::new(stdout()); for l in stdin().lines(){ let v:serde_json::Value=serde_json::from_str(&l.unwrap()).unwrap(); let t=toolgate_core::extract::extract(v["text"].as_str().unwrap()).unwrap(); writeln!(o,"{}",serde_json::json!({"id":v["id"],"text":t})).unwrap();} }
