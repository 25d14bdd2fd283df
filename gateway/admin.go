package gateway

type adminSide struct{}

func newAdminSide(*Gateway) *adminSide { return &adminSide{} }

func (*adminSide) prepare(*Config) (commit, undo func(), err error) { return nil, nil, nil }

func (*adminSide) close() {}
