#!/bin/bash
# conda-forge's Caffe needs Python 3.6, so it gets an environment of its own.
set -e
prefix=$VIRTUAL_ENV/caffe
python install.py "$prefix" caffe=1.0 python=3.6
# It was built with OpenCV 4.2, but may come with a later one. Only its image layers call that.
for part in core imgproc imgcodecs; do
  link=$prefix/lib/libopencv_$part.so.4.2
  [[ -e $link ]] || ln -s "libopencv_$part.so" "$link"
done
