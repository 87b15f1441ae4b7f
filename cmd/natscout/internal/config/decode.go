package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
)

const (
	maxErrors   = 20
	maxDuration = 24 * time.Hour
)

// keyName is what may be echoed as a key: a stray word can be part of a secret.
var keyName = regexp.MustCompile(`^[\pL_][\pL\pN_. -]{0,39}$`)

// decoder turns nodes into values, and collects all that is wrong with them.
type decoder struct {
	errs     []error
	warnings []error
	// missing are files that are read for each attempt, and so may appear later.
	missing []error
}

func (d *decoder) fail(n *node, format string, args ...any) {
	if len(d.errs) < maxErrors {
		d.errs = append(d.errs, n.Errorf(format, args...))
	}
}

// invalid reports a value without showing it.
func (d *decoder) invalid(n *node, format string, args ...any) {
	d.fail(n, "%s %s", showKey(n.key), fmt.Sprintf(format, args...))
}

func (d *decoder) err() error {
	all := slices.Concat(d.errs, d.missing)
	return errors.Join(all[:min(len(all), maxErrors)]...)
}

// fields holds a reader for each key of a block. Aliases follow the key's name,
// after spaces.
type fields map[string]func(*node)

func (f fields) with(more fields) fields {
	maps.Copy(f, more)
	return f
}

// fields passes each entry of the block n to its reader.
func (d *decoder) fields(n *node, f fields) {
	groups := map[string]string{}
	for group := range f {
		for name := range strings.FieldsSeq(group) {
			groups[name] = group
		}
	}
	seen := map[string]*node{}
	for _, entry := range d.block(n) {
		group, known := groups[strings.ToLower(entry.key)]
		switch first := seen[group]; {
		case !known && entry.variable:
		case !known:
			d.unknown(entry, slices.Collect(maps.Keys(groups)))
		case first != nil:
			d.invalid(entry, "repeats %s at %s", showKey(first.key), first.Place)
		default:
			seen[group] = entry
			f[group](entry)
		}
	}
}

func (d *decoder) unknown(n *node, valid []string) {
	if len(d.errs) >= maxErrors {
		return
	}
	if !keyName.MatchString(n.key) {
		d.fail(n, "unknown key %s", showKey(n.key))
		return
	}
	d.fail(n, "unknown key %s; the nearest valid one is %q", showKey(n.key), nearest(n.key, valid))
}

func showKey(key string) string {
	if !keyName.MatchString(key) {
		return "(not shown)"
	}
	return `"` + key + `"`
}

// nativeOnly reads a key that has an effect only where nats-server does the dialling.
func (d *decoder) nativeOnly(n *node) {
	if n.value != false {
		d.invalid(n, "is for native remotes, which have only nats-server's keys")
	}
}

// as returns n's value, and reports that it must be want if it is not a T.
func as[T any](d *decoder, n *node, want string) T {
	v, ok := n.value.(T)
	if !ok {
		d.invalid(n, "must be %s", want)
	}
	return v
}

func (d *decoder) block(n *node) block { return as[block](d, n, "a block in { }") }

func (d *decoder) string(n *node) string {
	return as[string](d, n, "a string: put it in quotes, which for a variable go inside its value")
}

func (d *decoder) text(to *string) func(*node) {
	return func(n *node) { *to = d.string(n) }
}

// each reads a list of values, or one by itself.
func each[T any](to *[]T, read func(*node) T) func(*node) {
	return func(n *node) {
		for _, item := range n.items() {
			*to = append(*to, read(item))
		}
	}
}

// parsed reads a string with parse, whose errors must not quote it.
func parsed[T any](d *decoder, to *T, parse func(string) (T, error)) func(*node) {
	return func(n *node) {
		var err error
		if *to, err = parse(d.string(n)); err != nil {
			d.invalid(n, "is not valid: %v", err)
		}
	}
}

func (d *decoder) flag(to *bool) func(*node) {
	return func(n *node) { *to = as[bool](d, n, "true or false, without quotes") }
}

// urls reads a string or a list of strings.
func (d *decoder) urls(to *[]Source) func(*node) {
	return each(to, func(n *node) Source {
		return Source{n.Place, strings.TrimSpace(as[string](d, n, "a string or a list of strings"))}
	})
}

// choice reads one of the given words, in any letter case.
func (d *decoder) choice(to *string, words ...string) func(*node) {
	return func(n *node) {
		s, ok := n.value.(string)
		if n.value == false { // a bare off
			s, ok = "off", true
		}
		s = strings.ToLower(s)
		if !ok || s != "" && !slices.Contains(words, s) {
			d.invalid(n, "must be one of %s", strings.Join(words, ", "))
			return
		}
		*to = s
	}
}

func (d *decoder) count(to *int) func(*node) {
	return func(n *node) {
		v, ok := n.value.(int64)
		if !ok || v < 0 || v > math.MaxInt32 {
			d.invalid(n, "must be a whole number from 0 to %d", math.MaxInt32)
			return
		}
		*to = int(v)
	}
}

// duration reads "1.5s", or a number of seconds.
func (d *decoder) duration(to *time.Duration) func(*node) {
	return func(n *node) {
		var written string
		switch v := n.value.(type) {
		case string:
			written = strings.ToLower(v)
		case int64, float64:
			written = fmt.Sprint(v, "s")
		}
		v, err := time.ParseDuration(written)
		if err != nil || v < 0 || v > maxDuration {
			// To package conf, a bare 5m is five million.
			d.invalid(n, `must be a duration of up to 24h, in quotes, such as "500ms" or "5m"`)
			return
		}
		*to = v
	}
}

// nearest returns the name that the fewest edits turn word into.
func nearest(word string, names []string) string {
	word = strings.ToLower(word)
	return slices.MinFunc(slices.Sorted(slices.Values(names)), func(a, b string) int {
		return distance(word, strings.ToLower(a)) - distance(word, strings.ToLower(b))
	})
}

// distance counts insertions and deletions, so that a name cut short or with
// two letters swapped stays close to what was meant.
func distance(a, b string) int {
	row := make([]int, len(b)+1) // of longest common subsequences
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			longest := max(row[j], row[j+1])
			if a[i] == b[j] {
				longest = diagonal + 1
			}
			diagonal, row[j+1] = row[j+1], longest
		}
	}
	return len(a) + len(b) - 2*row[len(b)]
}
