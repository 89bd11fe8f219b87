"""What a run is for. Nothing outside this package asks which task it has, and no task imports another.

`train.py` tells the main job from start to end, and `base.py` says what a task declares.
"""
