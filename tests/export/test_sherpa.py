"""The real sherpa-onnx decoder, with a stand-in acoustic model that cannot tell A from B."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from tests.tools import write

sherpa_onnx = pytest.importorskip("sherpa_onnx")
TOKENS = "<blk> 0\n<sos/eos> 1\n<unk> 2\n▁A 3\n▁B 4\n"
FRAME = """
    first = Slice(x, zero, one, one)
    out = Slice(first, zero, one, two)
"""
INDICES = "<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}>"
GRAPHS = {
    "offline": f"""(float[N,T,80] x, int64[N] n) => (float[N,1,1] out, int64[N] m) {INDICES}
        {{ {FRAME} m = Min(n, one) }}""",
    "online": f"""(float[N,T,80] x, float[1,N,1] h, float[1,N,1] c)
        => (float[N,1,1] out, float[1,N,1] h1, float[1,N,1] c1) {INDICES}
        {{ {FRAME} h1 = Identity(h) c1 = Identity(c) }}""",
    "decoder": """(int64[N,2] y) => (float[N,1] out)
        { f = Cast<to=1>(y) out = ReduceMax<axes=[1]>(f) }""",
    "joiner": """(float[N,1] a, float[N,1] b) => (float[N,5] logits)
        <float[1] nothing = {0}, float[5] heard = {-30, -30, -30, 0, 0}>
        { s = Add(a, b) z = Mul(s, nothing) logits = Add(z, heard) }""",
}
FACTS = {"model_type": "lstm", "vocab_size": 5, "context_size": 2, "num_encoder_layers": 1}
FACTS |= {"T": 20, "decode_chunk_len": 20, "rnn_hidden_size": 1, "d_model": 1, "joiner_dim": 1}


def stand_in(name):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {GRAPHS[name]}')
    onnx.helper.set_model_props(model, {key: str(value) for key, value in FACTS.items()})
    return str(write(f"{name}.onnx", model.SerializeToString()))


@pytest.mark.parametrize("mode", ["offline", "online"])
@pytest.mark.parametrize("favourite, flags", [("A", []), ("B", ["--int8"])])
def test_the_exported_model_decides_what_the_recogniser_hears(cli, mode, favourite, flags):
    corpus = write("c.txt", f"{favourite} {favourite}\n{favourite}\n" * 100)
    cell = "lstm" if flags else "gru"
    cli("train", corpus, "--tokenizer", write("tokens.txt", TOKENS), "--hidden", 8, "--cell", cell)
    err = cli("export", "--format", f"sherpa-{mode}", "--out", "lm.onnx", *flags).err
    assert "Warning" not in err.replace("Warning: --int8 raises", "")  # so tiny a model loses some
    for text in (err, Path("lm.onnx.txt").read_text("utf-8")):  # each states the graph's limits
        assert ("lm_shallow_fusion=True" in text) == (mode == "online")
        assert ("ONNX Runtime" in text) == bool(flags)
    kind = sherpa_onnx.OnlineRecognizer if mode == "online" else sherpa_onnx.OfflineRecognizer
    recogniser = kind.from_transducer(
        tokens="tokens.txt", encoder=stand_in(mode), decoder=stand_in("decoder"),
        joiner=stand_in("joiner"), decoding_method="modified_beam_search", lm="lm.onnx", lm_scale=1,
        model_type="lstm" if mode == "online" else "transducer",
    )  # fmt: skip
    stream = recogniser.create_stream()
    stream.accept_waveform(16_000, np.zeros(8000, np.float32))
    recogniser.decode_stream(stream)
    assert (
        recogniser.get_result(stream) if mode == "online" else stream.result.text
    ).strip() == favourite
