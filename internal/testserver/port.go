package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

// A port is a loopback TCP port that stays ours while its server is down. It
// lies below the range that the kernel gives to outgoing connections, and a UDP
// socket of the same number tells other users of this package that it is taken.
type port struct {
	number string
	claim  net.PacketConn
}

func reservePort() (port, error) {
	const first, last, tries = 12000, 32767, 100
	var failure error
	for range tries {
		p := port{number: strconv.Itoa(first + rand.IntN(last-first+1))}
		if p.claim, failure = net.ListenPacket("udp", p.addr()); failure != nil {
			continue
		}
		l, err := net.Listen("tcp", p.addr())
		if err == nil {
			return p, l.Close()
		}
		failure = errors.Join(err, p.release())
	}
	return port{}, fmt.Errorf("no free port: %w", failure)
}

// listen waits if the port is in use: a child that is being started holds a copy
// of every socket until it execs, even of a listener that we have since closed.
func (p port) listen() (l net.Listener, err error) {
	late := poll(func() bool {
		l, err = net.Listen("tcp", p.addr())
		return !errors.Is(err, syscall.EADDRINUSE)
	})
	return l, errors.Join(err, late)
}

func (p port) addr() string   { return "127.0.0.1:" + p.number }
func (p port) release() error { return p.claim.Close() }
