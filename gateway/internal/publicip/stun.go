package publicip

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/pion/stun/v3"

	"mmgate/gateway/internal/hostaddr"
	"mmgate/transparent"
)

const (
	queryTimeout = 3 * time.Second
	resendAfter  = 400 * time.Millisecond
	maxAnswer    = 1500
)

// query asks all servers at once, since a censor may block some, and takes the first public address.
func query(servers []string, local netip.Addr, device string) (netip.Addr, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	type answer struct {
		server string
		ip     netip.Addr
		err    error
	}
	answers := make(chan answer, len(servers))
	for _, server := range servers {
		go func() {
			ip, err := askServer(ctx, server, local, device)
			answers <- answer{server, ip, err}
		}()
	}
	var failures []string
	for range servers {
		a := <-answers
		if a.err == nil {
			return a.ip, nil
		}
		failures = append(failures, fmt.Sprintf("%s: %v", a.server, a.err))
	}
	return netip.Addr{}, fmt.Errorf("STUN failed (%s)", strings.Join(failures, "; "))
}

// askServer sends a Binding request (RFC 8489) from local until it is answered or ctx ends.
func askServer(ctx context.Context, server string, local netip.Addr, device string) (netip.Addr, error) {
	network, bind := "udp6", transparent.Bind{V6: local, Device: device}
	if local.Is4() {
		network, bind = "udp4", transparent.Bind{V4: local, Device: device}
	}
	conn, err := bind.DialContext(ctx, network, server)
	if err != nil {
		return netip.Addr{}, cause(err)
	}
	defer conn.Close()
	request, err := stun.Build(stun.TransactionID, stun.BindingRequest)
	if err != nil {
		return netip.Addr{}, err
	}
	for ctx.Err() == nil {
		response, err := exchange(conn, request)
		if err == nil {
			return mappedAddress(response, local)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return netip.Addr{}, cause(err)
		}
	}
	return netip.Addr{}, errors.New("no answer")
}

// exchange sends the request once, and skips datagrams that do not answer it.
func exchange(conn net.Conn, request *stun.Message) (*stun.Message, error) {
	if err := conn.SetDeadline(time.Now().Add(resendAfter)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(request.Raw); err != nil {
		return nil, err
	}
	buf := make([]byte, maxAnswer)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return nil, err
		}
		response := new(stun.Message)
		err = stun.Decode(buf[:n], response)
		if err == nil && response.TransactionID == request.TransactionID {
			return response, nil
		}
	}
}

func mappedAddress(response *stun.Message, local netip.Addr) (netip.Addr, error) {
	if response.Type != stun.BindingSuccess {
		return netip.Addr{}, fmt.Errorf("it answered with a %v", response.Type)
	}
	var mapped stun.XORMappedAddress
	if err := mapped.GetFrom(response); err != nil {
		return netip.Addr{}, fmt.Errorf("its answer names no address: %w", err)
	}
	ip, _ := netip.AddrFromSlice(mapped.IP) // an invalid one is not public
	if !hostaddr.IsPublic(ip) || ip.Is4() != local.Is4() {
		return netip.Addr{}, fmt.Errorf("it sees this host as %v, which is not a public address of the family asked for", ip)
	}
	return ip, nil
}

// cause leaves out the addresses that package net puts before an error, since the caller names the server.
func cause(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("its name was not resolved: %s", dns.Err)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
