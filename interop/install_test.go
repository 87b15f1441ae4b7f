package interop

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/internal/testbed/program"
)

// userProgram imports nats-server beside natscout, because that is the kind of
// module in which a replacement without a requirement fails.
const userProgram = `package main

import (
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natscout/natscout/natsconn"
)

func main() {
	s, err := server.NewServer(&server.Options{ServerName: "installed", Host: "127.0.0.1", Port: server.RANDOM_PORT})
	if err != nil {
		log.Fatal(err)
	}
	s.Start()
	defer s.Shutdown()
	if !s.ReadyForConnections(time.Minute) {
		log.Fatal("the server is not ready")
	}
	nc, err := natsconn.ConnectURL(s.ClientURL())
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	fmt.Print(nc.ConnectedServerName())
}
`

// TestREADMEInstallSteps runs each block of the README's Install section in a
// new module outside the checkout, and then runs that module's program.
func TestREADMEInstallSteps(t *testing.T) {
	program.Find(t, "git")
	program.Find(t, "sh")
	root, err := filepath.Abs("..")
	require.NoError(t, err)
	blocks := installBlocks(t, root)
	require.Len(t, blocks, 2)

	repository := filepath.Join(t.TempDir(), "natscout")
	env := installEnv(t, repository)
	// The working tree is committed afresh, so that uncommitted changes are tested too.
	shell(t, root, append(env, "GIT_DIR="+repository, "GIT_WORK_TREE="+root), `
		git init --quiet --initial-branch main
		git add --all
		git -c user.name=test -c user.email=test@example.com commit --quiet --message test`)

	for _, way := range []struct{ name, steps, replacement string }{
		{"clone", strings.ReplaceAll(blocks[0], "<this repository>", "'file://"+repository+"'"), "../natscout"},
		{"git URL", blocks[1], "git.example.com/you/natscout.git"},
	} {
		t.Run(way.name, func(t *testing.T) {
			app := filepath.Join(t.TempDir(), "app")
			require.NoError(t, os.Mkdir(app, 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(userProgram), 0o600))
			shell(t, app, env, "go mod init example.com/app")

			shell(t, app, env, way.steps)

			assert.Equal(t, way.replacement, shell(t, app, env, "go list -m -f '{{.Replace.Path}}' github.com/natscout/natscout"))
			assert.Equal(t, "installed", shell(t, app, env, "go run ."))
		})
	}
}

// installBlocks returns the shell blocks of the README's Install section.
func installBlocks(t *testing.T, root string) (blocks []string) {
	t.Helper()
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	_, section, found := strings.Cut(strings.ReplaceAll(string(readme), "\r\n", "\n"), "\n## Install\n")
	require.True(t, found, "the README has no Install section")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, m := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, m[1])
	}
	return blocks
}

// installEnv returns an environment in which the README's example host is the
// local repository, and git can reach nothing else.
func installEnv(t *testing.T, repository string) []string {
	t.Helper()
	gitConfig := filepath.Join(t.TempDir(), "gitconfig")
	require.NoError(t, os.WriteFile(gitConfig, fmt.Appendf(nil, `
[url "file://%s"]
	insteadOf = https://git.example.com/you/natscout
[protocol]
	allow = never
[protocol "file"]
	allow = always
`, repository), 0o600))

	// Git's own variables, as a hook has them, would point it at the checkout.
	var env []string
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GIT_") {
			env = append(env, variable)
		}
	}
	cache, proxy, _ := strings.Cut(shell(t, ".", env, "go env GOMODCACHE GOPROXY"), "\n")
	return append(env,
		"GIT_CONFIG_GLOBAL="+gitConfig,
		"GIT_CONFIG_NOSYSTEM=1",
		// The developer's module cache supplies the modules, and is not written to.
		"GOMODCACHE="+t.TempDir(),
		"GOPROXY=file://"+cache+"/cache/download,"+proxy,
		"GOSUMDB=off",
		"GOWORK=off",
		// With these, the build cache is shared between runs and with scripts/release.
		"GOFLAGS=-modcacherw -trimpath",
		"CGO_ENABLED=0",
	)
}

// shell runs a script that must succeed, and returns its standard output.
func shell(t *testing.T, dir string, env []string, script string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", script, &stderr)
	return strings.TrimSpace(string(out))
}
