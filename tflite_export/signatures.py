"""Several networks as the named signatures of one file."""

from collections.abc import Mapping, Sequence

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

from tflite_export.graph import Graph


def with_signatures(flatbuffers: Sequence[bytes], outputs: Mapping[str, Sequence[str]]) -> bytes:
    """`outputs` has each signature's name, and its outputs' names. Each one's input is `x`."""
    graphs = [*map(Graph, flatbuffers)]
    model = schema.ModelT(graphs[0].model.version, [], [], buffers=[], signatureDefs=[])
    model.metadata = graphs[0].model.metadata  # its buffers come first, so they keep their places
    for graph, (name, names) in zip(graphs, outputs.items(), strict=True):
        for tensor in graph.tensors:
            tensor.buffer += len(model.buffers)
        for operator in graph.operators:
            operator.opcodeIndex += len(model.operatorCodes)
        ends = [schema.TensorMapT(*pair) for pair in zip(names, graph.outputs, strict=True)]
        start = [schema.TensorMapT("x", graph.input)]
        model.signatureDefs.append(schema.SignatureDefT(start, ends, name, len(model.subgraphs)))
        model.buffers += graph.model.buffers
        model.operatorCodes += graph.model.operatorCodes
        model.subgraphs.append(graph.subgraph)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))
