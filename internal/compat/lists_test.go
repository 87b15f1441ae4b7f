package compat

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// listing is the answer of natscout list.
type listing struct {
	Exit    int
	Servers []string `json:",omitempty"` // each with the fields that are not at their defaults
	Skipped []string `json:",omitempty"` // the places of refused records
}

// list runs natscout list, which contacts the source and none of the servers.
func list(t *testing.T, dir, source string) listing {
	t.Helper()
	var answer struct {
		Servers []struct {
			URL, Name, Zone, Profile string
			Priority, Weight         int
			Draining                 bool
			Labels                   map[string]string
		}
		Sources []struct{ Skipped []struct{ Place string } }
	}
	var l listing
	l.Exit = runJSON(t, natscout(t, dir, "list", "--json", "--timeout=30s", source), &answer)
	withoutDefaults := strings.NewReplacer(` name=""`, "", ` zone=""`, "", ` profile=""`, "",
		" priority=0;", "", " weight=1;", "", " draining=false", "", " labels=map[]", "")
	for _, s := range answer.Servers {
		l.Servers = append(l.Servers, withoutDefaults.Replace(fmt.Sprintf(
			"%s name=%q zone=%q profile=%q priority=%d; weight=%d; draining=%t labels=%q",
			s.URL, s.Name, s.Zone, s.Profile, s.Priority, s.Weight, s.Draining, s.Labels)))
	}
	for _, s := range answer.Sources {
		for _, record := range s.Skipped {
			l.Skipped = append(l.Skipped, record.Place)
		}
	}
	return l
}

// listFiles returns the files of the release's manual and tests, by name.
func listFiles(t *testing.T) map[string]string {
	files := map[string]string{"the manual's": read(t, "testdata/files/servers.txt")}
	for form, clean := range map[string]string{
		"lines": "# servers\n[::1]:4222 # first\n{\"url\": \"tls://b.test\", \"zone\": \"é #1\"}\n",
		"array": "[\n\"[::1]:4222\",\n{\"url\": \"tls://b.test\", \"zone\": \"é #1\", \"new\": 1}\n]\n",
	} {
		for name, saved := range map[string]string{
			"clean":            clean,
			"BOM":              "\ufeff" + clean,
			"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":               strings.ReplaceAll(clean, "\n", "\r"),
			"blanks":           "\n " + strings.ReplaceAll(clean, "\n", " \t\n\n  "),
			"capitals":         strings.NewReplacer("tls://b", "TLS://B", "url", "URL").Replace(clean),
			"no final newline": strings.TrimSpace(clean),
			"Ctrl-Z":           clean + "\x1a",
			"UTF-16LE":         inUTF16(t, unicode.LittleEndian, unicode.UseBOM, clean),
			"UTF-16BE":         inUTF16(t, unicode.BigEndian, unicode.UseBOM, clean),
			"UTF-16LE no BOM":  inUTF16(t, unicode.LittleEndian, unicode.IgnoreBOM, clean),
			"UTF-16BE no BOM":  inUTF16(t, unicode.BigEndian, unicode.IgnoreBOM, clean),
		} {
			files[form+", "+name] = saved
		}
	}
	for _, content := range []string{
		"a\nb\n", "# new\ncc\ndd:4222\n", `["e", "f"]`, "[]", "# none\n", "a\nb:x\nc\n",
		// These have a bad record.
		"a\r\n\r\nu:secret@b\r\n", "a\n#\nb:99999", "[\n\"a\",\n{\"url\":\n\"nats://u:secret@b\"}]",
		"[\n\"a\",\n7]", "[\n\"a\",\n{\"url\":\"b\",\"zone\":\"caf\xe9\"}]",
		// The release refused these whole.
		"", "\ufeff \n", "[\n\"a\",\n\"b\n", "[\n\"a\",\n]", "[\"a\"]\n[\"b\"]", "# list\n[\n\"a\"\n]",
		"\nhttp://a\nb:0", "{\n\"servers\": 1\n}", "// list\n[\n{\"url\":\"a\"},\n{\"url\":\"b\"}\n]",
		"a\nb\x00\x00", "\xff\xfea\x00b",
		// These are not the release's. They lie on both sides of the newer rules for lines.
		"server\n10.0.0.1\n", "url\n10.0.0.1\n", "10.0.0.1\nnull\n", "servers:\n- 10.0.0.1\n", "10.0.0.1\nnone\n",
		"server\n", "server:4222\n10.0.0.1\n", "nats\nnats-1\nnode\nlocalhost\n", "nats:\n", "10.0.0.1\nhost\n",
		"wss://a/x,y;z?k=1,2\n", "a\nA:4222\ntls://a\n", "a.example.com.\n", "::1\n", "10.0.0.1\n4222\n",
		`[{"url": "a", "targets": ["b"]}]`, `[{"Addr": "a", "targets": ["b"]}]`, `{"url": "a", "targets": 1}`, `{"url": "a", "name": "x, y // z"}`,
	} {
		files[fmt.Sprintf("%+q", content)] = content
	}
	return files
}

func TestListFiles(t *testing.T) {
	t.Parallel()
	dir, got := t.TempDir(), map[string]listing{}
	for name, content := range listFiles(t) {
		write(t, dir, "servers", content)
		got[name] = list(t, dir, "file://./servers")
	}
	skipsLine := func(n int) listing {
		return listing{Servers: []string{"nats://10.0.0.1:4222"}, Skipped: []string{fmt.Sprintf("line %d of ./servers", n)}}
	}
	compare(t, got, map[string]listing{
		// The release took these words for hosts.
		`"server\n10.0.0.1\n"`:     skipsLine(1),
		`"url\n10.0.0.1\n"`:        skipsLine(1),
		`"10.0.0.1\nhost\n"`:       skipsLine(2),
		`"10.0.0.1\nnull\n"`:       skipsLine(2),
		`"10.0.0.1\nnone\n"`:       skipsLine(2),
		`"10.0.0.1\n4222\n"`:       skipsLine(2),
		`"servers:\n- 10.0.0.1\n"`: {Exit: 3},

		// The release refused these.
		`"[\n\"a\",\n]"`:        {Servers: []string{"nats://a:4222"}},
		`"# list\n[\n\"a\"\n]"`: {Servers: []string{"nats://a:4222"}},
		`"// list\n[\n{\"url\":\"a\"},\n{\"url\":\"b\"}\n]"`: {Servers: []string{"nats://a:4222", "nats://b:4222"}},
	})
}
