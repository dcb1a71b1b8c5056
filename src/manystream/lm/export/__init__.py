"""Write a network as ONNX graphs, in the layout that sherpa-onnx loads."""
