"""The GPU back end: the same Graph as WGSL compute shaders, through wgpu.

A tensor is rows of quads: four channels as a vec4 of floats, or as the bytes of a u32. Lanes past
the last channel hold zero.
"""
