package gateway

import "mmgate/gateway/internal/replay"

type fleetSide struct{}

func newFleetSide(*Gateway) *fleetSide { return &fleetSide{} }

func (*fleetSide) prepare(*Config) (commit, undo func(), err error) { return nil, nil, nil }

func (*fleetSide) current() interface {
	Claim(replay.Entry, func(bool))
} {
	return nil
}

func (*fleetSide) close() {}
