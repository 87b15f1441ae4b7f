// Package config reads the file of the relay and leaf daemons, which is
// written in nats-server's syntax and described in docs/configuration.md.
//
// Its errors name a file and a line, one to a line, and hold no secrets.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nats-io/nats-server/v2/conf"

	"github.com/natscout/natscout/internal/text"
	"github.com/natscout/natscout/internal/userfile"
)

// MaxSize is the most bytes that a file and its includes may have together.
const MaxSize = int(userfile.Config) << 20

// maxIncludeDepth ends a cycle of includes, which package conf follows for ever.
const maxIncludeDepth = 16

var (
	includeLine = regexp.MustCompile(`(?im)^((?:[^#\n]*[{;,])?[ \t]*include[ \t]+)("[^"\n]*"|'[^'\n]*'|[^\s;,}]+)`)
	// anyInclude also finds an include that shares its line with others. It matches
	// strings and comments so as to pass over them, and then has no submatch.
	anyInclude = regexp.MustCompile(`(?im)"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?:#|(?:^|\s)//).*|\binclude[ \t]+("[^"\n]*"|'[^'\n]*'|[^\s;,}]+)`)
	// variableName is what may be echoed: any other word after a $ can be a password.
	variableName = regexp.MustCompile(`^[A-Z][A-Z_]*[0-9]?$`)
)

// parse reads the file at path, with its includes and variables resolved.
func parse(path string) (root *node, err error) {
	bytesLeft := MaxSize
	raw, err := read(path, &bytesLeft)
	if err != nil {
		return nil, err
	}
	data, err := decode(path, raw)
	if err != nil {
		return nil, err
	}
	if err := checkIncludes(path, data, &bytesLeft, 0); err != nil {
		return nil, err
	}

	defer func() {
		if recover() != nil { // package conf panics on some unbalanced brackets
			root, err = nil, Place{File: path}.Errorf("this is not nats-server's syntax")
		}
	}()
	var values map[string]any
	canReadAgain := userfile.Check(path, userfile.Config) == nil
	if includeLine.Match(data) && bytes.Equal(raw, data) && canReadAgain {
		values, err = conf.ParseFileWithChecks(path)
	} else {
		values, err = conf.ParseWithChecks(relativeIncludes(path, string(data)))
	}
	if err != nil {
		return nil, explainSyntax(path, err.Error())
	}
	return newTree(path, values)
}

// read returns a file's content, and subtracts its size from bytesLeft.
func read(path string, bytesLeft *int) ([]byte, error) {
	data, err := userfile.Read(path, userfile.Config)
	if err != nil {
		return nil, Place{File: path}.Errorf("%w", errors.Unwrap(err))
	}
	*bytesLeft -= len(data)
	if *bytesLeft < 0 {
		return nil, Place{File: path}.Errorf("with this file, the configuration is over the limit of %d MiB", MaxSize>>20)
	}
	return data, nil
}

// decode drops a byte order mark, and turns UTF-16 that has one into UTF-8.
func decode(path string, raw []byte) ([]byte, error) {
	data := text.Decode(raw)
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, Place{File: path}.Errorf("this is not text: save it as UTF-8")
	}
	return data, nil
}

// checkIncludes applies the limits to the files that package conf will open.
func checkIncludes(path string, data []byte, bytesLeft *int, depth int) error {
	for _, m := range anyInclude.FindAllSubmatchIndex(data, -1) {
		if m[2] < 0 {
			continue
		}
		included := includedPath(path, string(data[m[2]:m[3]]))
		if _, err := os.Stat(included); err != nil {
			continue // package conf reports it, if it is an include at all
		}
		if depth == maxIncludeDepth {
			at := Place{path, 1 + bytes.Count(data[:m[0]], []byte("\n"))}
			return at.Errorf("includes are nested more than %d deep: does a file include itself?", maxIncludeDepth)
		}
		if err := userfile.Check(included, userfile.Config); err != nil {
			return Place{File: included}.Errorf("%w", errors.Unwrap(err))
		}
		raw, err := read(included, bytesLeft)
		if err != nil {
			return err
		}
		if clean, err := decode(included, raw); err != nil || !bytes.Equal(raw, clean) {
			return Place{included, 1}.Errorf("save an included file as UTF-8 without a byte order mark")
		}
		if err := checkIncludes(included, raw, bytesLeft, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func includedPath(from, name string) string {
	return filepath.Join(filepath.Dir(from), strings.Trim(name, `"'`))
}

// relativeIncludes makes the paths of includes relative to the working directory, which is where
// package conf looks when it is given text and not a file.
func relativeIncludes(path, data string) string {
	return includeLine.ReplaceAllStringFunc(data, func(line string) string {
		m := includeLine.FindStringSubmatch(line)
		target, err1 := filepath.Abs(includedPath(path, m[2]))
		wd, err2 := os.Getwd()
		wd, err3 := filepath.EvalSymlinks(wd)
		rel, err4 := filepath.Rel(wd, target)
		if errors.Join(err1, err2, err3, err4) != nil {
			return line
		}
		return m[1] + `"` + filepath.ToSlash(rel) + `"`
	})
}

// explainSyntax restates an error of package conf without what it quotes, since
// that may be a password.
func explainSyntax(path, msg string) error {
	at := Place{File: path}
	if rest, ok := strings.CutPrefix(msg, "error parsing include file '"); ok {
		name, cause, _ := strings.Cut(rest, "', ")
		if strings.HasPrefix(cause, "open ") {
			return at.Errorf("include: %s", text.Escape(cause))
		}
		return explainSyntax(includedPath(path, name), cause)
	}
	summary, quoted, _ := strings.Cut(msg, " '")
	if strings.HasSuffix(summary, "variable reference for") {
		name, rest, _ := strings.Cut(quoted, "' on line ")
		_, _ = fmt.Sscan(rest, &at.Line) // without a line, the file is named
		shown := "the variable"
		if variableName.MatchString(name) {
			shown = "$" + name
		}
		if strings.Contains(rest, "could not be parsed") {
			return at.Errorf("%s could not be parsed: its value is read like the file, so put quotes inside it", shown)
		}
		return at.Errorf("%s can not be found: define it, or quote a value that starts with $", shown)
	}
	if _, err := fmt.Sscanf(summary, "Parse error on line %d:", &at.Line); err == nil {
		summary = echoedValue.ReplaceAllString(strings.TrimSuffix(quoted, "'"), "")
	}
	return at.Errorf("syntax error: %s", text.Excerpt(summary))
}
