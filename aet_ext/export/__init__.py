"""Files for use elsewhere: ONNX, weights, CSV and npz."""
