package main

import (
	"fmt"
	"strings"

	"github.com/natscout/natscout/failover"
	"github.com/natscout/natscout/internal/text"
)

// checkResult is the output of --check --json: fields may be added, but never
// changed.
type checkResult struct {
	Valid    bool     `json:"valid"`
	Summary  string   `json:"summary"`
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
}

// reportValid is the answer to --check for a configuration without errors.
func (d *daemon) reportValid(summary string, warnings []error) error {
	if err := d.printCheck(checkResult{Valid: true, Summary: summary, Errors: []string{}}, warnings); err != nil || d.json {
		return err
	}
	_, err := fmt.Fprintln(d.stdout, "valid:", text.Escape(summary))
	return err
}

// reportInvalid returns the error of a configuration file, which has one error to a
// line. For --check it also reports them.
func (d *daemon) reportInvalid(errs error, warnings ...error) error {
	if d.check {
		if err := d.printCheck(checkResult{Errors: strings.Split(errs.Error(), "\n")}, warnings); err != nil {
			return err
		}
	}
	return errs
}

// printCheck prints the whole result for --json, and otherwise only the warnings.
func (d *daemon) printCheck(result checkResult, warnings []error) error {
	result.Warnings = []string{}
	for _, warning := range warnings {
		result.Warnings = append(result.Warnings, warning.Error())
	}
	if d.json {
		return d.printJSON(result)
	}
	for _, warning := range result.Warnings {
		d.warnf("%s", warning)
	}
	return nil
}

// backendNames lists cfg's backends by their names, which hold no secrets.
func backendNames(cfg failover.Config) string {
	names := make([]string, len(cfg.Backends))
	for i, b := range cfg.Backends {
		names[i] = "a source"
		if named, ok := b.(fmt.Stringer); ok {
			names[i] = named.String()
		}
	}
	return strings.Join(names, ", ")
}
