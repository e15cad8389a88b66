package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"sluice/server/internal/wire"
)

// guard decides who may call the server.
type guard struct {
	// keys are hashed, so that comparing them takes the same time whatever their lengths.
	keys           [][sha256.Size]byte
	hosts, origins map[string]bool
}

func newGuard(c Config) (*guard, error) {
	g := &guard{
		hosts:   map[string]bool{"": true, "localhost": true, "host.docker.internal": true, "host.containers.internal": true},
		origins: map[string]bool{},
	}
	for _, key := range c.APIKeys {
		if key = strings.TrimSpace(key); key == "" {
			return nil, errors.New("an API key is empty")
		}
		g.keys = append(g.keys, hashKey(key))
	}
	if own, err := os.Hostname(); err == nil {
		g.hosts[hostName(own)], g.hosts[hostName(own)+".local"] = true, true
	}
	for _, host := range c.AllowedHosts {
		if strings.Contains(host, "/") {
			return nil, fmt.Errorf("the allowed host %q must be a bare name, such as llm.example.com", host)
		}
		g.hosts[hostName(host)] = true
	}
	for _, origin := range c.AllowedOrigins {
		if origin != "*" && origin != "null" && !strings.Contains(origin, "://") {
			return nil, fmt.Errorf("the allowed origin %q needs a scheme, as in http://localhost:3000", origin)
		}
		g.origins[strings.ToLower(strings.TrimSuffix(origin, "/"))] = true
	}
	return g, nil
}

func hashKey(key string) [sha256.Size]byte { return sha256.Sum256([]byte("sluice api key\x00" + key)) }

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// checkHost stops DNS rebinding, by which a web page reaches a local port under its own name.
// That takes a name, so addresses are safe.
func (g *guard) checkHost(r *http.Request) error {
	name := hostName(r.Host)
	if _, err := netip.ParseAddr(name); err == nil || g.hosts[name] || g.hosts["*"] || strings.HasSuffix(name, ".localhost") {
		return nil
	}
	return wire.Errorf(http.StatusForbidden, "host_not_allowed", "the Host %q is not allowed; start the server with --allow-host %s", name, name)
}

// checkOrigin refuses calls from other sites' pages, and tells the browser about those that are allowed.
func (g *guard) checkOrigin(w http.ResponseWriter, r *http.Request) error {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return nil
	}
	_, host, _ := strings.Cut(origin, "://")
	if own := host != "" && strings.EqualFold(host, r.Host); !own && !g.origins[strings.ToLower(origin)] && !g.origins["*"] {
		return wire.Errorf(http.StatusForbidden, "origin_not_allowed",
			"the Origin %q is not allowed; start the server with --allow-origin %s", origin, origin)
	}
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", "Retry-After")
	h.Add("Vary", "Origin")
	if r.Method == http.MethodOptions {
		h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
		h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		h.Set("Access-Control-Max-Age", "3600")
	}
	return nil
}

// tenant checks the request's key, and names its owner in a way that is stable across restarts.
func (g *guard) tenant(r *http.Request) (string, error) {
	if len(g.keys) == 0 {
		return "", nil
	}
	scheme, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		bearer = ""
	}
	for _, offered := range []string{bearer, r.Header.Get("X-Api-Key")} {
		hash, matches := hashKey(strings.TrimSpace(offered)), 0
		for _, key := range g.keys {
			matches |= subtle.ConstantTimeCompare(hash[:], key[:])
		}
		if matches == 1 {
			return hex.EncodeToString(hash[:16]), nil
		}
	}
	return "", wire.Errorf(http.StatusUnauthorized, "invalid_api_key",
		"the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`")
}
