"""An interval's networks as one ONNX graph. ONNX Runtime then works out the inputs that they share once."""

from collections.abc import Sequence


def side_by_side(graphs: Sequence[bytes]) -> bytes:
    """It takes the input that they all take, and each output has a row for each of them."""
    import onnx
    from onnx import compose, helper

    models = list(map(onnx.load_from_string, graphs))
    first, names = models[0], [output.name for output in models[0].graph.output]
    parts = [compose.add_prefix(it, f"{at}/", rename_inputs=False).graph for at, it in enumerate(models)]
    joins = [
        helper.make_node("Concat", [f"{at}/{it}" for at in range(len(parts))], [it], axis=0) for it in names
    ]
    graph = helper.make_graph(
        [*(node for part in parts for node in part.node), *joins],
        "networks",
        first.graph.input,
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names],
        [weights for part in parts for weights in part.initializer],
    )
    joined = helper.make_model(graph, opset_imports=first.opset_import, ir_version=first.ir_version)
    return joined.SerializeToString()
