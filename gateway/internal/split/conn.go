package split

import "net"

// Conn is a TCP connection whose writes go through a Writer. They must not run concurrently.
type Conn struct {
	*net.TCPConn
	writer Writer
}

// NewConn returns conn with its first flight in segments of size bytes.
func NewConn(conn *net.TCPConn, size int) *Conn {
	return &Conn{TCPConn: conn, writer: Writer{size: size}}
}

func (c *Conn) Write(b []byte) (int, error) {
	if c.writer.Done() {
		return c.TCPConn.Write(b)
	}
	raw, err := c.SyscallConn()
	if err != nil {
		return 0, err
	}
	var rest []byte
	err = raw.Control(func(fd uintptr) { rest = c.writer.Write(int(fd), b) })
	if err == nil && len(rest) > 0 {
		_, err = c.TCPConn.Write(rest)
	}
	if err != nil {
		return 0, err
	}
	return len(b), nil
}
