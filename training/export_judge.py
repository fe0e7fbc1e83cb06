"""Writes the graph of the vote's entailment model. Its weights are used as the hub has them."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from onnx import ModelProto

from .graph import MICROSOFT, HubGraph
from .workspace import ROOT, arguments

MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
REVISION = "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d"
LAYERS = 6
HEADS = 12
# RoBERTa's positions start after its padding token.
FIRST_POSITION = 2


class JudgeGraph(HubGraph):
    def linear(self, value: str, name: str) -> str:
        product = self.op("MatMul", value, self.op("Transpose", self.base(f"{name}.weight")))
        return self.op("Add", product, self.base(f"{name}.bias"))

    def norm(self, value: str, name: str) -> str:
        weight, bias = (self.base(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        return self.op("LayerNormalization", value, weight, bias, epsilon=1e-5)

    def residual(self, states: str, value: str, name: str) -> str:
        return self.norm(self.op("Add", states, self.linear(value, f"{name}.dense")), name)

    def embed(self) -> str:
        words, kinds, positions = (
            self.base(f"roberta.embeddings.{table}_embeddings.weight")
            for table in ("word", "token_type", "position")
        )
        first = self.integers(FIRST_POSITION)
        end = self.op("Add", first, self.op("Shape", "ids", start=1))
        places = self.op("Add", self.op("Slice", positions, first, end), kinds)
        states = self.op("Add", self.op("Gather", words, "ids"), places)
        return self.norm(states, "roberta.embeddings")

    def build(self) -> ModelProto:
        """Gives each row's probabilities of contradiction, entailment and neither."""
        states = self.embed()
        for layer in (f"roberta.encoder.layer.{index}" for index in range(LAYERS)):
            parts = ("query", "key", "value")
            qkv = [self.linear(states, f"{layer}.attention.self.{part}") for part in parts]
            mixed = self.op("MultiHeadAttention", *qkv, num_heads=HEADS, domain=MICROSOFT)
            states = self.residual(states, mixed, f"{layer}.attention.output")
            wide = self.op("Gelu", self.linear(states, f"{layer}.intermediate.dense"))
            states = self.residual(states, wide, f"{layer}.output")
        first = self.op("Gather", states, self.constant(0, "int64"), axis=1)
        pooled = self.op("Tanh", self.linear(first, "classifier.dense"))
        return self.model(
            "judge", [], self.op("Softmax", self.linear(pooled, "classifier.out_proj"))
        )


def main() -> None:
    arguments(__doc__).parse_args()
    weights = Path(hf_hub_download(MODEL, "model.safetensors", revision=REVISION))
    (ROOT / "models/judge/model.onnx").write_bytes(JudgeGraph(weights).build().SerializeToString())


if __name__ == "__main__":
    main()
