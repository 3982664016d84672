"""A Protector inside an application that has its own PyCUDA context. Not yet run on a GPU."""

import pycuda.autoinit
import pycuda.driver
from pycuda import gpuarray

from mirage_sdk import Protector
from mirage_sdk.backends.self_check import read_portrait

frame_on_gpu = gpuarray.to_gpu(read_portrait())  # stands for the application's own work

with Protector("tensorrt") as protector:
    frame, faces = protector.process(frame_on_gpu.get())  # frames must be in CPU memory

assert pycuda.driver.Context.get_current() == pycuda.autoinit.context
frame_on_gpu.set(frame)
print(f"Faces altered: {len(faces)}")
