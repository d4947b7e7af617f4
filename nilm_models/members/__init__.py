"""Members as a model holds them: image networks, and the export of every learner to ONNX."""
