package admin

import "mmgate/gateway/api"

// BlockDetector knows which client networks stall.
type BlockDetector interface {
	Report() api.Blocks
	// Affecting returns the blocks that last in the networks from which the user has come.
	Affecting(user string) []api.Block
}

func (s *Server) blocks() api.Blocks {
	if detector := s.opts.Gateway.Blocks; detector != nil {
		return detector.Report()
	}
	return api.Blocks{Blocks: []api.Block{}}
}

func (s *Server) getBlocks(*Request) (any, error) { return s.blocks(), nil }

func (s *Server) blocksOf(user string) []api.Block {
	if detector := s.opts.Gateway.Blocks; detector != nil {
		return detector.Affecting(user)
	}
	return nil
}
