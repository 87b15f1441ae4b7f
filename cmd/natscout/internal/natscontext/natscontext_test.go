package natscontext_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/cmd/natscout/internal/natscontext"
	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/internal/testbed"
)

type fields map[string]string

func (f fields) get(name string) string { return f[name] }

func write(t *testing.T, path, content string) string {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func load(t *testing.T, content string, env fields) (natscontext.Context, error) {
	return natscontext.Load(write(t, filepath.Join(t.TempDir(), "c.JSON"), content), env.get)
}

func urlOf(t *testing.T) func(natscontext.Context, error) string {
	return func(c natscontext.Context, err error) string {
		require.NoError(t, err)
		url, err := c.URL()
		require.NoError(t, err)
		return url
	}
}

func TestWhereAContextIsFound(t *testing.T) {
	home, xdg, url := t.TempDir(), t.TempDir(), urlOf(t)
	write(t, home+"/.config/nats/context/a.b.json", `{"url":"home"}`)
	write(t, xdg+"/nats/context/a.b.json", `{"url":"xdg"}`)
	write(t, xdg+"/nats/context.txt", "\ufeffa.b\r\n\r\n")
	onlyHome, both := fields{"HOME": home}.get, fields{"HOME": home, "XDG_CONFIG_HOME": xdg}.get

	assert.Equal(t, "home", url(natscontext.Load("a.b", onlyHome)))
	assert.Equal(t, "xdg", url(natscontext.Load("a.b", both)))
	assert.Equal(t, "xdg", url(natscontext.Selected(both)))
	assert.Empty(t, url(natscontext.Selected(onlyHome)))
	assert.Empty(t, url(natscontext.Selected(fields{}.get)))
	assert.Equal(t, "nats://127.0.0.1:4222", url(load(t, `{}`, nil)))

	for name, want := range (fields{"gone": "gone.json: no such file", "../a.b": "by its name", home + "/gone.json": "no such file"}) {
		_, err := natscontext.Load(name, both)
		require.ErrorContains(t, err, want)
	}
	write(t, xdg+"/nats/context.txt", "a.b\nhunter2")
	_, err := natscontext.Selected(both)
	require.EqualError(t, err, xdg+"/nats/context.txt does not hold the name of a context")
}

func TestAFileIsReadAsPeopleSaveIt(t *testing.T) {
	c, err := load(t, "\ufeff{\r\n"+`"URL": " a ", "User": "u", "password": 1234, "token": null, "tls_first": "True",
		"description": "d", "windows_ca_certs_match": [], "jetstream_domain": "hub", "later": {"a": 1}}`+"\r\n\r\n", nil)
	assert.Equal(t, "a", urlOf(t)(c, err))
	login, err := c.Login("")
	require.NoError(t, err)
	assert.Equal(t, &discovery.Login{User: "u", Password: "1234"}, login)
	first, err := c.TLSFirst()
	require.NoError(t, err)
	assert.True(t, first)
	assert.Equal(t, []string{"jetstream_domain", "later"}, c.Ignored())
}

func TestEachWayToLogIn(t *testing.T) {
	user, home := testbed.NewOperator(t).NewUser(), t.TempDir()
	file := write(t, home+"/secret", "hunter2\r\n")
	env := fields{"HOME": home, "DIR": home, "SEED": user.Seed, "INDENTED": strings.ReplaceAll(string(user.Creds()), "\n", "\r\n  ")}
	for _, tc := range []struct {
		saved fields
		want  *discovery.Login
	}{
		{fields{"user": ""}, nil},
		{fields{"user": "u", "password": "$DIR:~", "creds": file}, &discovery.Login{User: "u", Password: "$DIR:~"}},
		{fields{"user": "u", "password": "file://~/secret"}, &discovery.Login{User: "u", Password: "hunter2"}},
		{fields{"token": "ENV://DIR"}, &discovery.Login{Token: home}},
		{fields{"creds": "~/secret", "token": "t"}, &discovery.Login{CredsFile: file, Token: "t"}},
		{fields{"nkey": "file://${DIR}/secret"}, &discovery.Login{CredsFile: file}},
		{fields{"nkey": "env://SEED"}, &discovery.Login{Seed: user.Seed}},
		{fields{"creds": "data:;base64," + base64.StdEncoding.EncodeToString(user.Creds())}, &discovery.Login{JWT: user.JWT, Seed: user.Seed}},
		{fields{"creds": "env://INDENTED"}, &discovery.Login{JWT: user.JWT, Seed: user.Seed}},
		{fields{"user_jwt": user.JWT, "user_seed": "env://SEED"}, &discovery.Login{JWT: user.JWT, Seed: user.Seed}},
		{fields{"user_jwt": user.JWT}, &discovery.Login{JWT: user.JWT}},
	} {
		content, err := json.Marshal(tc.saved)
		require.NoError(t, err)
		c, err := load(t, string(content), env)
		require.NoError(t, err)
		got, err := c.Login("")
		require.NoError(t, err, tc.saved)
		assert.Equal(t, tc.want, got, tc.saved)
	}
}

func TestAnErrorNamesTheFieldAndNotItsValue(t *testing.T) {
	for content, want := range (fields{
		"{\n\"password\": hunter2}":                      "is not valid JSON, at line 2",
		``:                                               "is not valid JSON",
		`["hunter2"]`:                                    "is not a JSON object",
		`{"token":["hunter2"]}`:                          `"token" must be a string`,
		`{"password":"hunter2"}`:                         `"password" needs "user"`,
		`{"user":"u","password":"op://hunter2"}`:         `"password" uses op://`,
		`{"token":"env://hunter2"}`:                      `"token" names a variable that is not set`,
		`{"token":"data:hunter2"}`:                       `"token" begins with data:`,
		`{"creds":"hunter2"}`:                            `"creds" must name a file: no such file`,
		`{"creds":"data:;base64,hunter2="}`:              `"creds" cannot be read: holds no user nkey seed`,
		`{"user_jwt":"hunter2","user_seed":"hunter2"}`:   `"user_seed" is not an nkey seed`,
		`{"nsc":"nsc://hunter2"}`:                        `"nsc" is not supported`,
		`{"socks_proxy":"socks5://u:hunter2@127.0.0.1"}`: `"socks_proxy" is not supported`,
		`{"windows_cert_store":"user"}`:                  `"windows_cert_store" is not supported`,
		`{"tls_first":"hunter2"}`:                        `"tls_first" must be true or false`,
		`{"key":"env://hunter2"}`:                        `"key" must name a file, and cannot use env://`,
		`{"key":"$UNSET"}`:                               `"key" must name a file`,
		strings.Repeat(" ", 5<<20):                       "over the limit",
	}) {
		c, err := load(t, content, nil)
		_, loginErr := c.Login("")
		_, firstErr := c.TLSFirst()
		_, pathErr := c.Path("key")
		err = cmp.Or(err, c.Check(), loginErr, firstErr, pathErr)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
