package main

import (
	"io"
	"strings"
	"unicode/utf8"

	"github.com/natscout/natscout/internal/text"
)

// cell is one value of a table. Its text is raw: the table escapes it.
type cell struct {
	text  string
	color color
}

// table lines up rows under a header, and never cuts a value short. It leaves
// out a column that is empty in every row. Columns that do not fit a terminal
// go below their row, as "name: value", so the important ones come first.
type table struct {
	header []string
	rows   [][]cell
}

func newTable(header ...string) *table { return &table{header: header} }

// add appends a row, with a cell for each column.
func (t *table) add(cells ...cell) { t.rows = append(t.rows, cells) }

const columnGap = 2

// column is a column that has values.
type column struct{ index, width int }

// layout divides the columns into those that fit and the rest.
func (t *table) layout(limit int) (fit, rest []column) {
	used := -columnGap
	for i, name := range t.header {
		c := column{index: i}
		for _, row := range t.rows {
			c.width = max(c.width, textWidth(row[i].text))
		}
		if c.width == 0 {
			continue
		}
		c.width = max(c.width, len(name))
		used += columnGap + c.width
		if limit == 0 || used <= limit || len(fit) == 0 {
			fit = append(fit, c)
		} else {
			rest = append(rest, c)
		}
	}
	return fit, rest
}

// write prints the table to w, whose style is s. Without rows it prints nothing.
func (t *table) write(w io.Writer, s style) error {
	if len(t.rows) == 0 {
		return nil
	}
	fit, rest := t.layout(s.width)
	var b strings.Builder
	line := func(at func(int) cell) {
		pad := 0
		for _, col := range fit {
			c := at(col.index)
			if c.text == "" {
				c = cell{"-", faint}
			}
			b.WriteString(strings.Repeat(" ", pad) + s.paint(c.color, c.text))
			pad = col.width - textWidth(c.text) + columnGap
		}
		b.WriteByte('\n')
	}

	line(func(i int) cell { return cell{t.header[i], bold} })
	for _, row := range t.rows {
		line(func(i int) cell { return row[i] })
		for _, col := range rest {
			if c := row[col.index]; c.text != "" {
				name := strings.ToLower(t.header[col.index])
				b.WriteString("  " + s.paint(faint, name+":") + " " + s.paint(c.color, c.text) + "\n")
			}
		}
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// textWidth is the length of str once it is escaped.
func textWidth(str string) int { return utf8.RuneCountInString(text.Escape(str)) }
