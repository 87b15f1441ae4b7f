package main

import (
	"fmt"
	"strings"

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
	if err := d.report(checkResult{Valid: true, Summary: summary, Errors: []string{}}, warnings); err != nil || d.json {
		return err
	}
	_, err := fmt.Fprintln(d.stdout, "valid:", text.Escape(summary))
	return err
}

// invalid returns the error of a configuration file, which has one fault to a
// line. For --check it also reports them.
func (d *daemon) invalid(faults error, warnings ...error) error {
	if d.check {
		if err := d.report(checkResult{Errors: strings.Split(faults.Error(), "\n")}, warnings); err != nil {
			return err
		}
	}
	return faults
}

// report prints the whole result for --json, and otherwise only the warnings.
func (d *daemon) report(result checkResult, warnings []error) error {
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
