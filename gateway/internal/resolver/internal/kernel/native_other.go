package kernel

var native []*kernel
