# Renders frames side by side, and encodes them as a film.
name: render
vars:
  last: 48   # `fanwave run map.yaml --set last=240` changes it
units:
  - id: frames
    # inputs: [scene.blend]   # files beside this map, which are sent to the workers
    items: {range: [1, "{var.last}"]}
    outputs: [png]
    # Your renderer goes here. It is run once for each frame.
    run: ffmpeg -v error -f lavfi -i testsrc=size=320x180:rate=1 -ss {item} -frames:v 1 png/{item:04}.png
    retries: 1
    # needs: {gpu: true, minutes: 2}

  - id: encode
    inputs: [png]   # so it starts once every frame is there
    outputs: [film.mp4]
    run: ffmpeg -v error -i png/%04d.png -pix_fmt yuv420p film.mp4
