#!/bin/sh
# Decodes a video and prints how many frames it has.
exec ffprobe -v error -select_streams v:0 -count_frames -show_entries stream=nb_read_frames -of default=nokey=1:noprint_wrappers=1 "$1"
