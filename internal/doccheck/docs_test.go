package doccheck

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/natscout/natscout/discovery"
)

// TestMain runs the tests in the module's root, where the pages' paths begin.
func TestMain(m *testing.M) {
	if err := os.Chdir("../.."); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// preamble declares what the manual's snippets take for granted.
const preamble = `package manual

import (
	"cmp"; "context"; "encoding/json"; "errors"; "fmt"; "io"; "log"; "net"; "net/http"; "net/http/httptest"
	"net/url"; "os"; "slices"; "strings"; "sync/atomic"; "testing"; "time"

	"github.com/hashicorp/consul/api"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/discovery/kubernetes"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/health"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/metrics"
	"github.com/natscout/natscout/natsconn"
	"github.com/natscout/natscout/natscouttest"
	"github.com/natscout/natscout/relay"
	"github.com/natscout/natscout/selector"
)

var (
	ctx          context.Context
	t            *testing.T
	cfg          natsconn.Config
	nc           *natsconn.Conn
	opts         []nats.Option
	backend      discovery.Backend
	backends     []discovery.Backend
	etcdClient   *clientv3.Client
	consulClient *api.Client
	every        time.Duration
	fetch        func(ctx context.Context, url string) ([]byte, error)

	serverURL, inventoryURL, tenant, token, user, password string
)
`

var (
	goSnippet = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	codeBlock = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link      = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInSlug = regexp.MustCompile(`[^\pL\pN _-]`)
	unused    = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)
)

func manualPages(t *testing.T) []string {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	top, err := filepath.Glob("*.md")
	require.NoError(t, err)
	require.Contains(t, top, "README.md")
	return append(pages, top...)
}

// readPage opens path by its full name. The test cache does not see the Chdir in TestMain,
// so by a relative name it would watch the wrong file, and pass a page that has changed.
func readPage(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// TestSnippetsCompile type-checks each snippet as the body of a function that
// returns an error, unless it is a whole test. A snippet may leave its results unused.
func TestSnippetsCompile(t *testing.T) {
	code := []byte(preamble)
	for _, path := range manualPages(t) {
		page := readPage(t, path)
		for _, m := range goSnippet.FindAllStringSubmatchIndex(page, -1) {
			line := 1 + strings.Count(page[:m[2]], "\n")
			snippet, frame := page[m[2]:m[3]], "func _() error {\n//line %s:%d\n%sreturn nil\n}\n"
			if strings.HasPrefix(snippet, "func Test") {
				frame = "//line %s:%d\n%s"
			}
			code = fmt.Appendf(code, frame, path, line, snippet)
		}
	}
	require.Greater(t, len(code), len(preamble), "no snippet was found")

	fset := token.NewFileSet()
	parsed, err := parser.ParseFile(fset, "preamble", code, parser.SkipObjectResolution)
	require.NoError(t, err)
	checker := types.Config{Importer: importerFor(t, fset, parsed), Error: func(err error) {
		if !unused.MatchString(err.Error()) {
			t.Error(err)
		}
	}}
	_, _ = checker.Check("manual", fset, []*ast.File{parsed}, nil) // Error has seen them all
}

// importerFor reads the compiler's export data for what parsed imports.
func importerFor(t *testing.T, fset *token.FileSet, parsed *ast.File) types.Importer {
	args := []string{"list", "-export", "-f", "{{.ImportPath}}={{.Export}}"}
	for _, spec := range parsed.Imports {
		args = append(args, strings.Trim(spec.Path.Value, `"`))
	}
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Stderr = t.Output()
	out, err := list.Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, export, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = export
	}
	return importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}

// examples returns the groups of each match of pattern in a page, which must have one.
func examples(t *testing.T, path, pattern string) (groups [][]string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(readPage(t, path), -1) {
		groups = append(groups, m[1:])
	}
	require.NotEmpty(t, groups, "%s has nothing like %s", path, pattern)
	return groups
}

func fenced(language string) string { return "(?ms)^```" + language + "\n(.*?)^```" }

func writeExample(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "example")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// The files in configuration.md are the command's, whose own tests check them.
func TestServerConfigurationsParse(t *testing.T) {
	t.Setenv("EDGE_PASSWORD", "secret")
	for _, m := range examples(t, "docs/leaf.md", fenced("conf")) {
		_, err := server.ProcessConfigFile(writeExample(t, m[0]))
		assert.NoError(t, err, m[0])
	}
}

func TestRecordExamplesParse(t *testing.T) {
	stored := append(examples(t, "docs/sources.md", fenced("json")),
		examples(t, "docs/sources.md", `(?m)^etcdctl put \S+ '?(.*?)'?$`)...)
	for _, m := range stored {
		s, err := discovery.ParseRecord([]byte(m[0]))
		require.NoError(t, err, m[0])
		if strings.Contains(m[0], `"url"`) { // a misspelt field is ignored, so it would not come back
			again, err := discovery.MarshalRecord(s)
			require.NoError(t, err)
			assert.JSONEq(t, m[0], string(again))
		}
	}
	for _, row := range examples(t, "docs/sources.md", "(?m)^\\| `(\\S+)` \\| `(\\S+)` \\|$") {
		s, err := discovery.ParseRecord([]byte(row[0]))
		require.NoError(t, err, row[0])
		assert.Equal(t, row[1], s.URL)
	}
}

func TestListExamplesSkipNothing(t *testing.T) {
	for _, m := range examples(t, "docs/sources.md", fenced("text")) {
		servers, err := discovery.ParseRecords([]byte(m[0]))
		require.NoError(t, err, m[0])
		assert.Len(t, servers, strings.Count(m[0], "10.0."), m[0])
	}
}

func TestCustomBackendSnippetsAreTheOnesThatRun(t *testing.T) {
	words := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	run := words(readPage(t, "discovery/discoverytest/manual_test.go"))
	for _, m := range examples(t, "docs/extending.md", "(?m)^```go\n(.*discovery\\.Poll\\([^`]*)^```") {
		assert.Contains(t, run, words(m[0]))
	}
}

func TestTheREADMEsTestIsTheOneThatRuns(t *testing.T) {
	for _, m := range examples(t, "README.md", "(?ms)^```go\n(func Test.*?)^```") {
		assert.Contains(t, readPage(t, "natscouttest/readme_test.go"), m[0])
	}
}

func TestCommandOutputExampleIsJSON(t *testing.T) {
	for _, m := range examples(t, "docs/command.md", fenced("json")) {
		assert.True(t, json.Valid([]byte(m[0])), m[0])
	}
}

func TestRelativeLinksLeadSomewhere(t *testing.T) {
	prose := func(path string) string { return codeBlock.ReplaceAllString(readPage(t, path), "") }
	checked := 0
	for _, path := range manualPages(t) {
		for _, m := range link.FindAllStringSubmatch(prose(path), -1) {
			u, err := url.Parse(m[1])
			require.NoError(t, err, path)
			if u.IsAbs() {
				continue
			}
			checked++
			target := path
			if u.Path != "" {
				target = filepath.Join(filepath.Dir(path), u.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", path, u, err)
				continue
			}
			if u.Fragment == "" || filepath.Ext(target) != ".md" {
				continue
			}
			var anchors []string
			for _, h := range heading.FindAllStringSubmatch(prose(target), -1) {
				anchors = append(anchors, strings.ReplaceAll(notInSlug.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, u.Fragment, "%s links to %s", path, u)
		}
	}
	require.NotZero(t, checked)
}
