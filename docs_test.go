package natscout_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// preamble declares what the manual's snippets take for granted.
const preamble = `package manual

import (
	"cmp"; "context"; "errors"; "fmt"; "log"; "log/slog"; "net"; "net/http"; "net/url"; "os"; "slices"; "testing"; "time"

	"github.com/hashicorp/consul/api"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/natscout/natscout/discovery"
	"github.com/natscout/natscout/discovery/consul"
	"github.com/natscout/natscout/discovery/discoverytest"
	"github.com/natscout/natscout/discovery/dns"
	"github.com/natscout/natscout/discovery/etcd"
	"github.com/natscout/natscout/discovery/file"
	"github.com/natscout/natscout/discovery/infogossip"
	"github.com/natscout/natscout/discovery/source"
	"github.com/natscout/natscout/discovery/static"
	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/leaf"
	"github.com/natscout/natscout/metrics"
	"github.com/natscout/natscout/natsconn"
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
	inventory    func(context.Context) (map[string][]byte, error)
	newInventory func(host string) discovery.Backend
	setInventory = discoverytest.Subject{}.Set

	serverURL, tenant, token, user, password string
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
	return append(pages, "README.md")
}

func readPage(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// TestSnippetsCompile type-checks each snippet as the body of a function that
// returns an error. A snippet may leave its results unused.
func TestSnippetsCompile(t *testing.T) {
	code := []byte(preamble)
	for _, path := range manualPages(t) {
		page := readPage(t, path)
		for _, m := range goSnippet.FindAllStringSubmatchIndex(page, -1) {
			line := 1 + strings.Count(page[:m[2]], "\n")
			code = fmt.Appendf(code, "func _() error {\n//line %s:%d\n%sreturn nil\n}\n", path, line, page[m[2]:m[3]])
		}
	}
	require.Greater(t, len(code), len(preamble), "no snippet was found")

	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "preamble", code, parser.SkipObjectResolution)
	require.NoError(t, err)
	checker := types.Config{Importer: importerFor(t, fset, file), Error: func(err error) {
		if !unused.MatchString(err.Error()) {
			t.Error(err)
		}
	}}
	_, _ = checker.Check("manual", fset, []*ast.File{file}, nil) // Error has seen them all
}

// importerFor reads the compiler's export data for what file imports.
func importerFor(t *testing.T, fset *token.FileSet, file *ast.File) types.Importer {
	args := []string{"list", "-export", "-f", "{{.ImportPath}}={{.Export}}"}
	for _, spec := range file.Imports {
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
