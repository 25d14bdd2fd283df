package site

import "net"

// Release takes the socket away from c, whose Owner hears no more of it. A tls.Conn cannot change
// the connection below it, so c passes its reads and writes to replacement from now on.
// The result is nil if c is closed already. Nothing may be reading or writing.
func (c *Conn) Release(replacement net.Conn) (socket net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Err() != nil {
		return nil
	}
	c.markClosed()
	c.watchdog.Stop()
	c.kept.Store(true) // so that nothing is counted or slowed here
	c.records = nil    // it would go on reading the socket
	c.Conn = replacement
	return c.socket.Conn
}
