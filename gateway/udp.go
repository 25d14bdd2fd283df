package gateway

type udpSide struct{}

func newUDPSide(*Gateway) *udpSide { return &udpSide{} }

func (*udpSide) newPort([]int) port { return tcpPort(nil) }
