package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mmgate/cmd/mmgate/internal/outfile"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

const importHelp = `Add the users of a CSV or JSON file, or none of them if one is refused. The FILE -
is standard input. Users who are not in the file stay.

A column that is not understood stops the import, until --column names its FIELD or
--skip-column leaves it out. The fields are username, secret, enabled, disabled,
expires, max_conns, max_ips, quota, quota_period, rate_up, rate_down, ad_tag, used,
note and domain. A unit after a field, as in quota_gb, is that of its bare numbers.`

func newUserImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Add the users of a CSV or JSON file",
		Long:  importHelp,
		Example: `  mmgate user import customers.csv --dry-run
  mmgate user import panel.csv --column email=username --column total_gb=quota --skip-column phone`,
		Args: cobra.ExactArgs(1),
	}
	query := importFlags(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		data, err := readImport(cmd, args[0])
		if err != nil {
			return err
		}
		return withUsers(cmd, func(c *api.Client) error {
			n, err := api.Call[api.ImportResult](cmd.Context(), c, http.MethodPost, "/v1/import?"+query().Encode(), bytes.NewReader(data))
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if *asJSON {
				return printJSON(cmd, n)
			}
			text := describe.Import(n)
			if n.DryRun {
				text += "\nThis was a dry run: nothing has changed."
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
			return err
		})
	}
	return cmd
}

// importFlags adds the flags that are parameters of the route. Those left at their
// default are not sent, so that an older gateway gets no parameter that it does not know.
func importFlags(cmd *cobra.Command) (query func() url.Values) {
	flags := pflag.NewFlagSet("import", pflag.ContinueOnError)
	flags.Bool("overwrite", false, "change users who exist; columns that the file lacks stay as they are")
	flags.Bool("dry-run", false, "check the file and count the changes, but make none")
	flags.StringArray("column", nil, "read a column as a field, written `HEADING=FIELD`; may be repeated")
	flags.StringArray("skip-column", nil, "leave out the column `HEADING`; may be repeated")
	flags.Bool("skip-unknown", false, "leave out every column that is not understood, unless it holds users' secrets")
	flags.String("dates", "", "read 01/02/2030 in this `ORDER`: dmy or mdy")
	flags.String("encoding", "", "the `NAME` of a file's encoding that is not Unicode, such as windows-1251")
	cmd.Flags().AddFlagSet(flags)
	return func() url.Values {
		query := url.Values{}
		flags.VisitAll(func(flag *pflag.Flag) {
			name := strings.ReplaceAll(flag.Name, "-", "_")
			if list, isList := flag.Value.(pflag.SliceValue); isList {
				query[name] = list.GetSlice()
			} else if flag.Changed {
				query.Set(name, flag.Value.String())
			}
		})
		return query
	}
}

// readImport reads the whole file first, since the gateway waits only so long for a slow pipe.
func readImport(cmd *cobra.Command, path string) ([]byte, error) {
	tooLarge := fmt.Errorf("%s is over %d MiB; import it in parts", path, api.MaxImport>>20)
	source := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Size() > api.MaxImport {
			return nil, tooLarge
		}
		source = file
	}
	data, err := io.ReadAll(io.LimitReader(source, api.MaxImport+1))
	if len(data) > api.MaxImport {
		return nil, tooLarge
	}
	return data, err
}

func newUserExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write all users, with their secrets, as CSV or JSON",
		Long: `Write all users, with their secrets, in the form that import reads: as CSV, or as
JSON with --json or a FILE that ends in .json. Only its owner can read the FILE,
which replaces an earlier export and no other file.`,
		Args: cobra.MaximumNArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path, format := strings.Join(args, ""), "csv"
		if *asJSON || strings.EqualFold(filepath.Ext(path), ".json") {
			format = "json"
		}
		return withUsers(cmd, func(c *api.Client) error {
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
	return outfile.Write(path, data, outfile.Export)
}
