# Tries every combination of some settings. `fanwave items last train` then compares them.
name: sweep
vars:
  rates: [0.001, 0.01, 0.1]   # `fanwave run map.yaml --set 'rates=[0.2, 0.5]'` changes it
units:
  - id: train
    # inputs: [train.py]   # files beside this map, which are sent to the workers
    # environment: {python: requirements.txt}
    items:
      grid:
        rate: "{var.rates}"
        layers: [2, 4]
    # Your training goes here. What it writes to $FANWAVE_REPORT becomes the item's metrics.
    run: |
      loss=$(awk -v rate={item.rate} -v layers={item.layers} 'BEGIN { print rate / layers }')
      echo "{\"loss\": $loss}" >> "$FANWAVE_REPORT"
    # needs: {gpu: true, minutes: 30}
