# Takes each file of a folder through two stages. The second starts on a file as soon as the first has made it.
name: pipeline
vars:
  folder: data   # `fanwave run map.yaml --set folder=texts` changes it
defaults:
  cache: true    # a later run redoes only the files that have changed
units:
  - id: split
    items: {glob: "{var.folder}/*"}
    outputs: [words]
    run: tr -s ' ' '\n' < {item} > words/{item:name}

  - id: count
    items: {glob: "words/*", stream: true}
    # With no `outputs`, what the items print becomes one file, named after the unit.
    run: wc -l {item}
    # needs: {vram_gb: 4}   # a share of a GPU
