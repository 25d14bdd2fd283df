package customer

import (
	"strings"
	"time"

	"golang.org/x/text/feature/plural"
	"golang.org/x/text/language"
)

// translation is all of the page's text in one language. The Russian and Persian ones are model-made.
type translation struct {
	Tag       language.Tag
	Direction string

	Title  string
	States map[string]stateText // by api.User's Status

	TrafficLeft, NoQuota, Used, UsedOf, Resets    string
	TimeLeft, NoExpiry, UnderAnHour, Until, Ended string

	Links, LinksHelp, NoLinks    string
	MainLink, SpareLink, WebLink string
	Connect, QRCode, KeepPrivate string

	days, hours nouns
	units       map[string]string // by those of units.Size
	digits      *strings.Replacer
	moment      func(time.Time) string
}

type stateText struct{ Label, Advice string }

var english = translation{
	Tag: language.English, Direction: "ltr",
	Title: "Your Telegram proxy",
	States: map[string]stateText{
		"ok":       {"Active", ""},
		"disabled": {"Disabled", "Your access is turned off. Contact your provider."},
		"expired":  {"Expired", "Your access has ended. Contact your provider to renew it."},
		"quota":    {"Quota spent", "You have used all your traffic. Contact your provider to get more."},
	},
	TrafficLeft: "Traffic left", NoQuota: "Unlimited", Used: "%s used", UsedOf: "%s of %s used", Resets: "Resets on %s",
	TimeLeft: "Time left", NoExpiry: "No end date", UnderAnHour: "Under an hour", Until: "Until %s", Ended: "Ended on %s",
	Links:     "Your links",
	LinksHelp: "Press a button, or scan its code with another device. If one link does not work, try the next.",
	NoLinks:   "There is no link at the moment. Try again later, or contact your provider.",
	MainLink:  "Main link", SpareLink: "Spare link", WebLink: "WEB link",
	Connect: "Connect in Telegram", QRCode: "QR code of the link",
	KeepPrivate: "Bookmark this page: it always has your current links. Do not share it, since anyone with its address can use your access.",
	days:        nouns{plural.One: "day", plural.Other: "days"},
	hours:       nouns{plural.One: "hour", plural.Other: "hours"},
	digits:      strings.NewReplacer(),
	moment:      englishMoment,
}

var russian = translation{
	Tag: language.Russian, Direction: "ltr",
	Title: "Ваш прокси для Telegram",
	States: map[string]stateText{
		"ok":       {"Активен", ""},
		"disabled": {"Отключён", "Ваш доступ отключён. Обратитесь в поддержку."},
		"expired":  {"Срок истёк", "Срок доступа истёк. Чтобы продлить его, обратитесь в поддержку."},
		"quota":    {"Трафик исчерпан", "Вы израсходовали весь трафик. Чтобы добавить ещё, обратитесь в поддержку."},
	},
	TrafficLeft: "Осталось трафика", NoQuota: "Безлимит", Used: "Использовано %s", UsedOf: "Использовано %s из %s", Resets: "Обновится %s",
	TimeLeft: "Осталось времени", NoExpiry: "Бессрочно", UnderAnHour: "Меньше часа", Until: "До %s", Ended: "Срок истёк %s",
	Links:     "Ваши ссылки",
	LinksHelp: "Нажмите кнопку или отсканируйте код другим устройством. Если ссылка не работает, попробуйте следующую.",
	NoLinks:   "Сейчас ссылок нет. Зайдите позже или обратитесь в поддержку.",
	MainLink:  "Основная ссылка", SpareLink: "Запасная ссылка", WebLink: "WEB-ссылка",
	Connect: "Подключить в Telegram", QRCode: "QR-код ссылки",
	KeepPrivate: "Добавьте страницу в закладки: здесь всегда актуальные ссылки. Не делитесь ею: любой, кто знает адрес, сможет пользоваться вашим доступом.",
	days:        nouns{plural.One: "день", plural.Few: "дня", plural.Other: "дней"},
	hours:       nouns{plural.One: "час", plural.Few: "часа", plural.Other: "часов"},
	units:       map[string]string{"B": "Б", "kB": "КБ", "MB": "МБ", "GB": "ГБ", "TB": "ТБ", "PB": "ПБ", "EB": "ЭБ"},
	digits:      strings.NewReplacer(".", ","),
	moment:      russianMoment,
}

// Persian spelling needs U+200C, the zero-width non-joiner.
var persian = translation{
	Tag: language.Persian, Direction: "rtl",
	Title: "پروکسی تلگرام شما",
	States: map[string]stateText{
		"ok":       {"فعال", ""},
		"disabled": {"غیرفعال", "دسترسی شما غیرفعال شده است. با پشتیبانی تماس بگیرید."},
		"expired":  {"منقضی شده", "اعتبار شما به پایان رسیده است. برای تمدید با پشتیبانی تماس بگیرید."},
		"quota":    {"حجم تمام شده", "حجم شما تمام شده است. برای افزایش حجم با پشتیبانی تماس بگیرید."},
	},
	TrafficLeft: "حجم باقی\u200cمانده", NoQuota: "نامحدود", Used: "%s مصرف شده", UsedOf: "%s از %s مصرف شده", Resets: "شارژ دوباره در %s",
	TimeLeft: "زمان باقی\u200cمانده", NoExpiry: "بدون تاریخ انقضا", UnderAnHour: "کمتر از یک ساعت", Until: "تا %s", Ended: "پایان اعتبار: %s",
	Links:     "لینک\u200cهای شما",
	LinksHelp: "دکمه را بزنید یا کد را با دستگاه دیگری اسکن کنید. اگر لینکی کار نکرد، لینک بعدی را امتحان کنید.",
	NoLinks:   "در حال حاضر لینکی وجود ندارد. بعداً دوباره سر بزنید یا با پشتیبانی تماس بگیرید.",
	MainLink:  "لینک اصلی", SpareLink: "لینک جایگزین", WebLink: "لینک وب",
	Connect: "اتصال در تلگرام", QRCode: "کد QR لینک",
	KeepPrivate: "این صفحه را ذخیره کنید؛ لینک\u200cهای به\u200cروز شما همیشه اینجاست. آن را به کسی ندهید، چون هر کس نشانی آن را داشته باشد می\u200cتواند از اشتراک شما استفاده کند.",
	days:        nouns{plural.Other: "روز"},
	hours:       nouns{plural.Other: "ساعت"},
	units: map[string]string{
		"B": "بایت", "kB": "کیلوبایت", "MB": "مگابایت", "GB": "گیگابایت", "TB": "ترابایت", "PB": "پتابایت", "EB": "اگزابایت",
	},
	digits: persianDigits,
	moment: persianMoment,
}
