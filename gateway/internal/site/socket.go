package site

import "syscall"

// SyscallConn gives access to the socket, for reading its state.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return c.socket.SyscallConn() }
