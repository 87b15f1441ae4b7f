package discovery_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

func TestKey(t *testing.T) {
	for want, urls := range map[string][]string{
		"a:4222":          {"a", "A:4222", "nats://a", "tls://a:4222", "NATS://u:p@a:04222/", " a "},
		"a:80":            {"a:80"},
		"ws://a:80":       {"ws://a", "wss://a:80/", "ws://a?token=x"},
		"ws://a:443/Path": {"wss://A/Path", "wss://a/Path/"},
		"[::1]:4222":      {"[::1]", "nats://[0:0::1]:4222"},
		"http://xxxxx@a":  {"http://u:p@a"},
	} {
		for _, url := range urls {
			assert.Equal(t, want, discovery.Server{URL: url}.Key(), url)
		}
	}
}

func TestClone(t *testing.T) {
	s := discovery.Server{Labels: map[string]string{"k": "v"}, Settings: discovery.Settings{Login: &discovery.Login{User: "u"}}}
	c := s.Clone()
	assert.Equal(t, s, c)
	c.Labels["k"], c.Settings.Login.User = "changed", "changed"
	assert.Equal(t, "v", s.Labels["k"])
	assert.Equal(t, "u", s.Settings.Login.User)
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	const secret = "hunter2"
	login := discovery.Login{User: secret, Password: secret, Token: secret, Seed: secret, JWT: secret, CredsFile: secret}
	settings := discovery.Settings{
		Login: &login,
		TLS:   &tls.Config{Certificates: []tls.Certificate{{PrivateKey: ed25519.PrivateKey(secret)}}},
	}
	server := discovery.Server{URL: "wss://u:" + secret + "@host/p?token=" + secret, Settings: settings}
	secretBytes := strings.Trim(fmt.Sprintf("%d", []byte(secret)), "[]")

	for name, tc := range map[string]struct {
		value any
		shows string
	}{
		"Login":      {login, "login(user, token, jwt, creds file)"},
		"*Login":     {&login, "login("},
		"Settings":   {settings, "login("},
		"*Settings":  {&settings, "login("},
		"profiles":   {map[string]discovery.Settings{"p": settings}, "login("},
		"Server":     {server, "wss://xxxxx@host/p?xxxxx"},
		"*Server":    {&server, "@host"},
		"[]Server":   {[]discovery.Server{server}, "@host"},
		"Failure":    {discovery.Failure{Server: server}, "@host"},
		"broken URL": {discovery.Server{URL: "nats://u:a/" + secret + "@host"}, "@host"},
	} {
		outputs := map[string]string{}
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			outputs[verb] = fmt.Sprintf(verb, tc.value)
		}
		data, err := json.Marshal(tc.value)
		require.NoError(t, err, name)
		var asText, asJSON bytes.Buffer
		slog.New(slog.NewTextHandler(&asText, nil)).Info("", "v", tc.value)
		slog.New(slog.NewJSONHandler(&asJSON, nil)).Info("", "v", tc.value)
		outputs["JSON"], outputs["slog text"], outputs["slog JSON"] = string(data), asText.String(), asJSON.String()

		for how, out := range outputs {
			assert.NotContains(t, out, secret, "%s as %s", name, how)
			assert.NotContains(t, out, secretBytes, "%s as %s", name, how)
			assert.Contains(t, out, tc.shows, "%s as %s", name, how)
		}
	}
}

func TestSettingsString(t *testing.T) {
	for want, s := range map[string]discovery.Settings{
		"settings()":                       {},
		"settings(TLS)":                    {TLS: &tls.Config{}},
		"settings(login(anonymous))":       {Login: &discovery.Login{}},
		"settings(TLS first, login(nkey))": {TLSFirst: true, Login: &discovery.Login{Seed: "SU"}},
	} {
		assert.Equal(t, want, s.String())
	}
}
