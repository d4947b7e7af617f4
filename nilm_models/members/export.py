"""Fitted numeric learners as ONNX graphs from `features` to `probabilities`."""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

_OPSET = 15  # the newest that onnxmltools writes

# The stock graph loops over the training rows, and takes a hundred times as long for one row.
_NEIGHBOURS = f"""
<ir_version: 8, opset_import: ["" : {_OPSET}]>
neighbours (float[rows, columns] features) => (float[rows, classes] probabilities) {{
    wide = Cast <to = 11> (features)
    centred = Sub(wide, mean)
    scaled = Div(centred, scale)
    nearness = Gemm(scaled, points, less_half_norms)
    values, nearest = TopK(nearness, k)
    ballots = Gather(votes, nearest)
    probabilities = ReduceMean <axes = [1], keepdims = 0> (ballots)
}}
"""


def export_learner(fitted: Any, table: np.ndarray, truth: np.ndarray) -> bytes:
    """`table` and `truth` are what the learner was fitted to."""
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType

    if isinstance(fitted, Pipeline) and isinstance(fitted[-1], KNeighborsClassifier):
        graph = _neighbours(fitted, table, truth)
    elif isinstance(fitted, ExtraTreesClassifier | RandomForestClassifier):
        graph = _forest(fitted)
    elif _library(fitted) == "sklearn":
        inputs = [("features", FloatTensorType([None, table.shape[1]]))]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attribute `prob[AB]_`")  # the converter's own use of an SVM
            graph = convert_sklearn(
                fitted, initial_types=inputs, options={"zipmap": False}, target_opset=_OPSET
            )
    else:
        graph = _boosted(fitted, table.shape[1])
    # The converters name graphs at random and list operator sets in any order; a version must not vary so.
    graph.graph.name = "member"
    graph.opset_import.sort(key=lambda operator_set: (operator_set.domain, operator_set.version))
    return graph.SerializeToString()


def _library(learner: Any) -> str:
    return type(learner).__module__.partition(".")[0]


def _boosted(fitted: Any, column_count: int) -> onnx.ModelProto:
    from onnxmltools import convert_lightgbm, convert_xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("features", FloatTensorType([None, column_count]))]
    if _library(fitted) == "lightgbm":
        return convert_lightgbm(fitted, initial_types=inputs, zipmap=False, target_opset=_OPSET)
    return convert_xgboost(fitted, initial_types=inputs, target_opset=_OPSET)


def _forest(fitted: ExtraTreesClassifier | RandomForestClassifier) -> onnx.ModelProto:
    """The stock graph lists every class at every leaf. Without the zeros it is a fraction of the size."""
    trees = [_tree(member.tree_, number) for number, member in enumerate(fitted.estimators_)]
    attributes = {name: np.concatenate([tree[name] for tree in trees]).tolist() for name in trees[0]}
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["features"],
        ["probabilities"],
        domain="ai.onnx.ml",
        n_targets=fitted.n_classes_,
        aggregate_function="AVERAGE",
        **attributes,
    )
    features = helper.make_tensor_value_info(
        "features", onnx.TensorProto.FLOAT, [None, fitted.n_features_in_]
    )
    output = helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [None, fitted.n_classes_])
    graph = helper.make_graph([node], "forest", [features], [output])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1)])


def _tree(tree: Any, number: int) -> dict[str, np.ndarray]:
    leaf = tree.children_left < 0
    nodes, classes = np.nonzero(tree.value[:, 0] * leaf[:, None])
    rounded = tree.threshold.astype(np.float32)
    return {
        "nodes_treeids": np.full(len(leaf), number),
        "nodes_nodeids": np.arange(len(leaf)),
        "nodes_modes": np.where(leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": np.maximum(tree.feature, 0),
        # Rounded down, a threshold sends each single-precision value the way that it went before.
        "nodes_values": np.where(rounded > tree.threshold, np.nextafter(rounded, -np.inf), rounded),
        "nodes_truenodeids": np.maximum(tree.children_left, 0),
        "nodes_falsenodeids": np.maximum(tree.children_right, 0),
        "target_treeids": np.full(len(nodes), number),
        "target_nodeids": nodes,
        "target_ids": classes,
        "target_weights": tree.value[nodes, 0, classes],
    }


def _neighbours(fitted: Pipeline, table: np.ndarray, truth: np.ndarray) -> onnx.ModelProto:
    scaler, neighbours = fitted[0], fitted[-1]
    points = scaler.transform(table.astype(np.float64))
    constants = {
        "mean": scaler.mean_,
        "scale": scaler.scale_,
        "points": points.T,
        "less_half_norms": -(points**2).sum(axis=1) / 2,
        "k": np.array([neighbours.n_neighbors], dtype=np.int64),
        "votes": np.eye(truth.max() + 1, dtype=np.float32)[truth],
    }
    graph = parser.parse_model(_NEIGHBOURS)
    graph.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return graph
