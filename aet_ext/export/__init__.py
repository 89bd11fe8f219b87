"""Files made from a run: ONNX, weights, CSV and npz."""
