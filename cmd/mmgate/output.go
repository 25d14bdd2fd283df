package main

import (
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"mmgate/cmd/mmgate/internal/display"
)

func isTerminal(w io.Writer) bool {
	file, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// printData prints CSV or JSON: as it is into a file or a pipe, and made safe on a terminal.
func printData(w io.Writer, write func(io.Writer) error) error {
	if !isTerminal(w) {
		return write(w)
	}
	var data strings.Builder
	if err := write(&data); err != nil {
		return err
	}
	for line := range strings.Lines(strings.TrimPrefix(data.String(), "\ufeff")) {
		if _, err := io.WriteString(w, display.Safe(strings.TrimRight(line, "\r\n"))+"\n"); err != nil {
			return err
		}
	}
	return nil
}

func printJSON(cmd *cobra.Command, v any) error {
	return printData(cmd.OutOrStdout(), func(w io.Writer) error { return display.JSON(w, v) })
}

// printJSONText prints JSON as it is into a file or a pipe, and indented on a terminal.
// It reads all of it first, so that a pager cannot keep the gateway waiting.
func printJSONText(cmd *cobra.Command, text io.Reader) error {
	var all pieces
	if _, err := io.Copy(&all, text); err != nil {
		return err
	}
	if isTerminal(cmd.OutOrStdout()) {
		return printJSON(cmd, json.RawMessage(slices.Concat(all...)))
	}
	for _, piece := range append(all, []byte("\n")) {
		if _, err := cmd.OutOrStdout().Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// pieces keeps what is written to it. Unlike a buffer it never copies to grow, which counts at 100 MB.
type pieces [][]byte

func (p *pieces) Write(b []byte) (int, error) {
	*p = append(*p, slices.Clone(b))
	return len(b), nil
}
