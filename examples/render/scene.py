"""Saves scene.blend: a monkey's head that turns once in 100 frames. Run it with `blender --background --python`."""

import math
import os

import bpy

scene = bpy.context.scene
bpy.data.objects.remove(bpy.data.objects["Cube"])
bpy.ops.mesh.primitive_monkey_add(size=3)
head = bpy.context.object
for frame in range(1, 101):
    head.rotation_euler.z = math.tau * frame / 100
    head.keyframe_insert("rotation_euler", frame=frame)
scene.render.engine = "CYCLES"
scene.cycles.samples = 8
# Some builds of Blender have no denoiser.
scene.cycles.use_denoising = False
scene.render.resolution_x = 320
scene.render.resolution_y = 180
bpy.ops.wm.save_as_mainfile(filepath=os.path.abspath("scene.blend"))
