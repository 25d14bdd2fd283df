package front

import (
	"time"

	"mmgate/gateway/internal/reason"
	"mmgate/gateway/internal/relay"
	"mmgate/gateway/internal/telegram/tagged"
	"mmgate/gateway/internal/transfer"
)

// moveTagged moves the middle proxy links that are in use, with their clients.
func (s *Sender) moveTagged() error {
	if !s.canTagged {
		return nil
	}
	links := s.srv.Carrier.NewSender()
	for next := links.Next(); next != nil; next = links.Next() {
		paused := time.Now()
		b := batch{Tagged: next.State, Conns: make([]savedConn, len(next.Owners))}
		var files transfer.Files
		for _, fd := range next.FDs {
			b.TaggedFiles = append(b.TaggedFiles, files.Add(fd))
		}
		s.leaveTagged(next.Owners, b.Conns)
		a, err := s.send(&b, &files)
		if err == nil {
			err = links.Done(a.Tagged)
		}
		if err != nil {
			links.Fail()
			return err
		}
		s.longestPause = max(s.longestPause, time.Since(paused))
	}
	return nil
}

// leaveTagged saves each owner on its own loop, which need not be that of its link.
func (s *Sender) leaveTagged(owners []tagged.Owner, saved []savedConn) {
	byShard := map[*shard][]int{}
	for i, owner := range owners {
		sh := owner.(taggedConn).shard
		byShard[sh] = append(byShard[sh], i)
	}
	for sh, indexes := range byShard {
		sh.loop.Do(func() {
			for _, i := range indexes {
				c := owners[i].(taggedConn)
				saved[i] = c.leave()
				saved[i].Listener = s.number(c.listener)
			}
		})
	}
}

func (r *Receiver) resumeTagged(b *batch, files *transfer.Files) (a ack, err error) {
	fds := make([]int, len(b.TaggedFiles))
	for i, file := range b.TaggedFiles {
		fds[i] = files.Take(file)
	}
	a.Tagged, err = r.links.Receive(b.Tagged, fds, func(loop *relay.Loop, i int, client *tagged.Client) (tagged.Owner, relay.BillingMeter) {
		saved := &b.Conns[i]
		c, why := r.srv.shards[loop.Index()].restore(r.listeners[saved.Listener], saved)
		c.countReason(why)
		if c.why != reason.None { // also if it was being cut as it left
			c.release()
			return nil, nil
		}
		c.tagged = client
		return taggedConn{c}, &c.meter
	})
	return a, err
}
