package main

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// call is a request by one user of one tenant.
type call struct{ tenant, user, method, path, form string }

type reply struct {
	status int
	body   string
}

// client talks to one server.
type client struct {
	t   *testing.T
	url string
	// token stands in for the seeded one of each call's user, if it is set.
	token string
}

// start runs the service as main does, and returns when it answers.
func start(t *testing.T, postgresURL, redisURL string) client {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, listener, postgresURL, redisURL) }()
	t.Cleanup(func() {
		stop()
		require.NoError(t, <-ended)
	})
	c := client{t: t, url: "http://" + listener.Addr().String()}
	c.get("/plans")
	return c
}

func (c client) do(call call) reply {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), call.method, c.url+call.path, strings.NewReader(call.form))
	require.NoError(c.t, err)
	req.Host = call.tenant + ".localhost"
	req.Header.Set("Authorization", "Bearer "+cmp.Or(c.token, demoToken(call.user, call.tenant)))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(req)
	require.NoError(c.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return reply{response.StatusCode, string(body)}
}

// ok makes a request as Ada of Acme, which must succeed.
func (c client) ok(method, path, form string) string {
	c.t.Helper()
	got := c.do(call{"acme", "Ada", method, path, form})
	require.Equal(c.t, http.StatusOK, got.status, got.body)
	return got.body
}

func (c client) get(path string) string        { return c.ok(http.MethodGet, path, "") }
func (c client) post(path, form string) string { return c.ok(http.MethodPost, path, form) }
