package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/skip2/go-qrcode"
	"github.com/spf13/cobra"

	"mmgate/cmd/mmgate/internal/display"
	"mmgate/cmd/mmgate/internal/outfile"
	"mmgate/gateway/api"
	"mmgate/gateway/describe"
)

// linkOptions are the flags of `user link`.
type linkOptions struct {
	qr, web bool
	png     string
	edge    string
}

func newUserLinkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "link NAME",
		Short: "Print a user's links, with a QR code",
		Long: `Print a user's link in each mode that is served, the best disguise first, and in
a fleet for each edge. On a terminal, each edge's first link is drawn as a QR code too.
With [customer_page], the address of the user's page comes last.`,
		Args: cobra.ExactArgs(1),
	}
	var o linkOptions
	cmd.Flags().BoolVar(&o.qr, "qr", false, "draw the QR code even into a pipe; --qr=false never draws it")
	cmd.Flags().BoolVar(&o.web, "web", false, "print https://t.me/proxy links, which any chat makes clickable")
	cmd.Flags().StringVar(&o.png, "png", "", "save the first link's QR code as the picture `FILE`")
	cmd.Flags().StringVar(&o.edge, "edge", "", "print only the links of the edge `NAME`")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !cmd.Flags().Changed("qr") {
			o.qr = isTerminal(cmd.OutOrStdout())
		}
		return withUsers(cmd, func(c *api.Client) error {
			edges, err := api.Get[[]api.EdgeLinks](cmd.Context(), c, api.Path(usersPath, args[0], "links"))
			if err != nil {
				return err
			}
			if edges, err = o.choose(edges); err != nil {
				return err
			}
			if err := o.savePicture(edges[0]); err != nil {
				return err
			}
			if *asJSON {
				return printJSON(cmd, edges)
			}
			return o.print(cmd, edges)
		})
	}
	return cmd
}

// choose keeps the edges that were asked for and have a link. At least one is left.
func (o linkOptions) choose(edges []api.EdgeLinks) ([]api.EdgeLinks, error) {
	if o.edge != "" {
		if edges = slices.DeleteFunc(edges, func(e api.EdgeLinks) bool { return e.Edge != o.edge }); len(edges) == 0 {
			return nil, fmt.Errorf("this user has no link to an edge %q; mmgate fleet status lists the edges", o.edge)
		}
	}
	wantsHost := slices.ContainsFunc(edges, func(e api.EdgeLinks) bool { return e.HostGuessed })
	edges = slices.DeleteFunc(edges, func(e api.EdgeLinks) bool { return len(describe.Links(e.Links)) == 0 })
	switch {
	case len(edges) > 0:
		return edges, nil
	case wantsHost: // the API's warning has said why
		return nil, errors.New("there is no link that customers could use")
	}
	return nil, errors.New(`there is no link, since no listener has protocol = "mtproto"`)
}

func (o linkOptions) links(edge api.EdgeLinks) []string {
	links := describe.Links(edge.Links)
	for i, link := range links {
		if o.web {
			links[i] = strings.Replace(link, "tg://", "https://t.me/", 1)
		}
	}
	return links
}

func (o linkOptions) print(cmd *cobra.Command, edges []api.EdgeLinks) error {
	var text strings.Builder
	for _, edge := range edges {
		if len(edges) > 1 && edge.Alive {
			report(&text, "# ", display.Safe(edge.Edge))
		} else if len(edges) > 1 {
			report(&text, "# ", display.Safe(edge.Edge)+" (down)")
		}
		links := o.links(edge)
		if o.qr {
			if err := drawQR(&text, links[0]); err != nil {
				return err
			}
		}
		report(&text, "", strings.Join(links, "\n"))
	}
	if page := edges[0].Page; page != "" {
		report(&text, "# ", "the customer's page")
		report(&text, "", page)
	}
	switch {
	case slices.ContainsFunc(edges, func(e api.EdgeLinks) bool { return e.HostLearnt }):
		report(cmd.ErrOrStderr(), "note: ", "the server's address was learnt by STUN; if clients use another, set mtproto.public_host")
	case slices.ContainsFunc(edges, func(e api.EdgeLinks) bool { return e.HostGuessed }):
		report(cmd.ErrOrStderr(), "note: ", "the server's address is a guess; if it is wrong, set mtproto.public_host")
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text.String())
	return err
}

// drawQR sets both colours, since a code that a dark theme has inverted does not scan on every phone.
func drawQR(text *strings.Builder, link string) error {
	const blackOnWhite, plain = "\x1b[38;5;16;48;5;231m", "\x1b[0m"
	code, err := qrcode.New(link, qrcode.Low)
	if err != nil {
		return err
	}
	for line := range strings.Lines(code.ToSmallString(true)) {
		text.WriteString(blackOnWhite + strings.TrimSuffix(line, "\n") + plain + "\n")
	}
	return nil
}

func (o linkOptions) savePicture(edge api.EdgeLinks) error {
	const pixelsPerModule = 8
	if o.png == "" {
		return nil
	}
	picture, err := qrcode.Encode(o.links(edge)[0], qrcode.Medium, -pixelsPerModule)
	if err != nil {
		return err
	}
	return outfile.Write(o.png, picture, outfile.PNG)
}
