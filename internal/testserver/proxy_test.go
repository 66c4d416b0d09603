package testserver_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fairlane/fairlane/internal/testserver"
)

// echoProxy returns a proxy in front of a server that sends back what it reads.
func echoProxy(t *testing.T) *testserver.Proxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			wg.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		wg.Wait()
	})
	return testserver.NewProxy(t, l.Addr().String())
}

func dial(t *testing.T, addr string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn.(*net.TCPConn)
}

// ask sends text and reads a reply of the same length.
func ask(conn net.Conn, text string) error {
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, len(text)))
	return err
}

func requireHungUp(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.NotContains(t, err.Error(), "timeout")
}

func TestProxyDelaysBothWaysOfALiveConnection(t *testing.T) {
	t.Parallel()
	proxy := echoProxy(t)
	conn := dial(t, proxy.Addr)
	require.NoError(t, ask(conn, "a"))

	proxy.SetDelay(50 * time.Millisecond)
	start := time.Now()
	require.NoError(t, ask(conn, "b"))
	require.GreaterOrEqual(t, time.Since(start), 100*time.Millisecond)
}

func TestProxyDelayDoesNotLimitThroughput(t *testing.T) {
	t.Parallel()
	proxy := echoProxy(t)
	// If each of the 256 or more reads waited its turn, the connection's deadline would pass.
	proxy.SetDelay(500 * time.Millisecond)
	sent := bytes.Repeat([]byte("0123456789abcdef!"), 1<<20)
	conn := dial(t, proxy.Addr)
	_, err := conn.Write(sent)
	require.NoError(t, err)
	require.NoError(t, conn.CloseWrite())

	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got), "got %d bytes, sent %d", len(got), len(sent))
}

func TestProxyCutsAndRefuses(t *testing.T) {
	t.Parallel()
	proxy := echoProxy(t)
	for _, fault := range []func(){proxy.Cut, proxy.Refuse} {
		conn := dial(t, proxy.Addr)
		require.NoError(t, ask(conn, "a"))
		fault()
		requireHungUp(t, ask(conn, "b"))
	}
	requireRefused(t, proxy.Addr)

	require.NoError(t, proxy.Accept())
	require.NoError(t, ask(dial(t, proxy.Addr), "c"))
}

func TestProxyDropsOneReplyAfterTheServerHasActed(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.SharedRedis(t).Addr)
	client := redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: -1})
	defer client.Close()
	key := rand.Text()

	dropped := proxy.DropReplyTo("incr")
	require.NoError(t, client.Set(t.Context(), key, 10, 0).Err())
	requireHungUp(t, client.Incr(t.Context(), key).Err())
	<-dropped
	require.EqualValues(t, 12, client.Incr(t.Context(), key).Val())

	dropped = proxy.DropNextReply()
	requireHungUp(t, client.Decr(t.Context(), key).Err())
	<-dropped
	require.Equal(t, "11", client.Get(t.Context(), key).Val())
}

func TestProxyListensWhileProcessesStart(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var forks sync.WaitGroup
	defer forks.Wait()
	defer cancel()
	forks.Go(func() {
		for ctx.Err() == nil {
			assert.NoError(t, exec.Command("true").Run())
		}
	})
	for range 500 {
		p, err := testserver.StartProxy("127.0.0.1:0") // never dialled
		require.NoError(t, err)
		p.Refuse()
		require.NoError(t, errors.Join(p.Accept(), p.Close()))
	}
}
