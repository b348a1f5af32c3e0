#!/bin/sh
set -e
make -s "output/bin/$1"
