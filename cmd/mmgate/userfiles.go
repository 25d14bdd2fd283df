package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/client"
	"mmgate/gateway/api"
)

func newUserImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the users of a CSV or JSON file",
		Long: `Add the users of a CSV or JSON file, or none of them if one is refused. The FILE -
is standard input. Users who are not in the file stay.`,
		Args: cobra.ExactArgs(1),
	}
	overwrite := cmd.Flags().Bool("overwrite", false, "change users who exist; columns that the file lacks stay as they are")
	dates := cmd.Flags().String("dates", "", "read 01/02/2030 in this `ORDER`: dmy or mdy")
	encoding := cmd.Flags().String("encoding", "", "the `NAME` of a file's encoding that is not Unicode, such as windows-1251")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, err := readImport(cmd, args[0])
		if err != nil {
			return err
		}
		query := url.Values{"overwrite": {strconv.FormatBool(*overwrite)}, "dates": {*dates}, "encoding": {*encoding}}
		return withUsers(cmd, func(c *client.Client) error {
			n, err := client.Call[api.Imported](cmd.Context(), c, http.MethodPost, "/v1/import?"+query.Encode(), bytes.NewReader(data))
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if *asJSON {
				return printJSON(cmd, n)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%d added, %d updated, %d unchanged\n", n.Added, n.Updated, n.Unchanged)
			return err
		})
	}
	return cmd
}

// readImport reads the whole file first, since the gateway waits only so long for a slow pipe.
func readImport(cmd *cobra.Command, path string) ([]byte, error) {
	source := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, api.MaxImport+1))
	if len(data) > api.MaxImport {
		return nil, fmt.Errorf("%s is over %d MiB; import it in parts", path, api.MaxImport>>20)
	}
	return data, err
}

func newUserExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write all users, with their secrets, as CSV or JSON",
		Long: `Write all users, with their secrets, in the form that import reads: as CSV, or as
JSON with --json or a FILE that ends in .json. Only its owner can read the FILE.`,
		Args: cobra.MaximumNArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, format := strings.Join(args, ""), "csv"
		if *asJSON || strings.EqualFold(filepath.Ext(path), ".json") {
			format = "json"
		}
		return withUsers(cmd, func(c *client.Client) error {
			body, err := c.Open(cmd.Context(), http.MethodGet, "/v1/export?format="+format, nil)
			if err != nil {
				return err
			}
			defer body.Close()
			data, err := io.ReadAll(body) // all of it, so that a pager cannot keep the gateway waiting
			if err != nil {
				return err
			}
			return writeExport(cmd, path, data)
		})
	}
	return cmd
}

func writeExport(cmd *cobra.Command, path string, data []byte) error {
	if path == "" || path == "-" {
		return printData(cmd.OutOrStdout(), func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o600) // a rename would replace the link or the device itself
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithStaticPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
}
