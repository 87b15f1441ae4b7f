package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/natscout/natscout/internal/text"
)

// Variables can multiply a small file, so the tree has limits of its own.
const (
	maxNodes = 500_000
	maxDepth = 64
)

// Place is a line of a file, or the whole file if Line is 0.
type Place struct {
	File string
	Line int
}

// String returns file:line.
func (p Place) String() string {
	if p.Line == 0 {
		return text.Escape(p.File)
	}
	return text.Escape(p.File) + ":" + strconv.Itoa(p.Line)
}

// Errorf returns an error that starts with the place.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", p, fmt.Errorf(format, args...))
}

// node is one value of a file.
type node struct {
	Place
	key      string // as written; an item has the key of its list
	variable bool   // another value refers to this one
	value    any    // block, list, string, bool, int64, float64 or time.Time
}

type (
	block []*node // in the order of their lines
	list  []*node
)

func (n *node) is(names ...string) bool { return slices.Contains(names, strings.ToLower(n.key)) }

// with returns another key and value at n's place.
func (n *node) with(key string, value any) *node {
	return &node{Place: n.Place, key: key, value: value}
}

// entry returns the entry with one of the names, or else an empty one at n's place.
func (n *node) entry(names ...string) *node {
	if i := slices.IndexFunc(n.children(), func(e *node) bool { return e.is(names...) }); i >= 0 {
		return n.children()[i]
	}
	return n.with(names[0], "")
}

// items returns the items of a list, or else n alone.
func (n *node) items() list {
	if items, ok := n.value.(list); ok {
		return items
	}
	return list{n}
}

// children returns the entries of a block or the items of a list.
func (n *node) children() []*node {
	switch v := n.value.(type) {
	case block:
		return v
	case list:
		return v
	}
	return nil
}

// token is how package conf wraps a value when it parses with checks.
type token interface {
	Value() any
	Line() int
	IsUsedVariable() bool
	SourceFile() string
}

func newTree(path string, values map[string]any) (*node, error) {
	nodes, size, tooBig := 0, 0, false
	var build func(key string, v any, at Place, depth int) *node
	build = func(key string, v any, at Place, depth int) *node {
		n := &node{Place: at, key: key, value: v}
		if t, ok := v.(token); ok { // what comes from the environment has none
			n.Place = Place{cmp.Or(t.SourceFile(), path), t.Line()}
			n.variable, n.value = t.IsUsedVariable(), t.Value()
		}
		s, _ := n.value.(string)
		nodes, size = nodes+1, size+len(key)+len(s)
		tooBig = tooBig || nodes > maxNodes || depth > maxDepth || size > 4*MaxSize
		if tooBig {
			return n
		}
		switch v := n.value.(type) {
		case map[string]any:
			var b block
			for _, k := range slices.Sorted(maps.Keys(v)) {
				b = append(b, build(k, v[k], n.Place, depth+1))
			}
			slices.SortStableFunc(b, func(x, y *node) int { return cmp.Compare(x.Line, y.Line) })
			n.value = b
		case []any:
			var l list
			for _, item := range v {
				l = append(l, build(key, item, n.Place, depth+1))
			}
			n.value = l
		}
		return n
	}
	root := build("", values, Place{File: path}, 0)
	if tooBig {
		return nil, root.Errorf("the configuration is too large or too deeply nested once its variables are filled in")
	}
	return root, nil
}
