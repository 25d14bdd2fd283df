package gateway

import (
	"context"
	"fmt"
	"time"

	"mmgate/gateway/internal/front"
	"mmgate/gateway/internal/handover"
	"mmgate/gateway/internal/transfer"
)

// connsStream names the stream that carries the TCP connections to a successor.
const connsStream = "connections"

// sendConns moves the open connections to a successor that serves.
func (g *Gateway) sendConns(successor *handover.Successor) (front.Moved, error) {
	stream, err := transfer.New(successor.Streams[connsStream])
	if err != nil {
		return front.Moved{}, err
	}
	defer stream.Close()
	g.log.Info("moving the open connections", "successor", successor.Pid(), "connections", g.openClients())
	sender := g.front.NewSender(stream)
	moved, err := sender.Run(g.stopping, g.flushUsage)
	if err == nil && moved.Kept > 0 {
		go keepClosingUsers(g.stopping, sender)
	}
	return moved, err
}

func (g *Gateway) flushUsage() {
	if g.state == nil {
		return
	}
	if err := g.state.Users.FlushForHandover(); err != nil { // it is tried again until this process ends
		g.log.Error("the latest usage could not be saved", "error", err)
	}
}

// keepClosingUsers sees to it that a replaced process serves no user for long.
func keepClosingUsers(ctx context.Context, sender *front.Sender) {
	for {
		select {
		case <-time.After(time.Second / 4):
			sender.CloseUsers()
		case <-ctx.Done():
			return
		}
	}
}

// takeOver tells the predecessor that we serve, and takes its flows and connections. It calls
// serving in between, since the connections may take seconds.
func (g *Gateway) takeOver(serving func()) {
	g.changing.Lock()
	defer g.changing.Unlock()
	file := g.predecessor.Streams[connsStream]
	if file == nil { // the predecessor's release keeps its connections
		g.predecessor.Report(nil)
		g.front.ReceiveFlows()
		serving()
		return
	}
	stream, err := transfer.New(file)
	if err != nil {
		g.predecessor.Report(fmt.Errorf("take the connections: %w", err))
		g.stop()
		return
	}
	defer stream.Close()
	receiver := g.front.NewReceiver(stream, g.routing)
	g.predecessor.Report(nil)
	g.front.ReceiveFlows()
	serving()
	if err := receiver.Run(g.stopping, g.rereadUsage); err != nil {
		g.log.Warn("the old process did not pass on all of its connections", "error", err)
		g.rereadUsage()
	}
}

// rereadUsage follows the end of the time in which two processes billed users.
func (g *Gateway) rereadUsage() {
	if g.state != nil {
		g.state.Users.MoveEnded()
	}
}
