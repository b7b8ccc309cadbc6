#include "grammar/json/formats.h"

#include "grammar/regular/regex.h"

#include <string.h>

/* RFC 3339, without the year 0 and leap seconds, which most libraries refuse. */
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d+)?([Zz]|[+-]" MINUTE ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(" HOURS ")?|" HOURS "|\\d+W)"

#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(n) "(" GROUP ":){" n "}"
#define GAP(n) "(" GROUPS("0," n) GROUP ")?::"
#define IPV6                                                                                       \
    "((" GROUPS("6") "|::" GROUPS("5") "|" GAP("0") GROUPS("4") "|" GAP("1")                       \
        GROUPS("3") "|" GAP("2") GROUPS("2") "|" GAP("3")                                          \
            GROUPS("1") "|" GAP("4") ")(" GROUP ":" GROUP "|" IPV4 ")|" GAP("5") GROUP             \
        "|" GAP("6") ")"

/* A label such as xn--a has to be sound Punycode, which is no regular language. IDNA also reserves
 * all others with those hyphens. */
#define NO_LABEL(start) "(?!(.*\\.)?" start "--)"
#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
#define HOSTNAME "(?=.{1,253}$)" LABEL "(\\." LABEL ")*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define WORD "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
#define EMAIL ATOM "(\\." ATOM ")*@" WORD "(\\." WORD ")*"

/* RFC 3986. `more` holds the characters that an IRI adds. */
#define LETTER(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY(more) "//(" LETTER(":" more) "*@)?(" LETTER(more) "*|\\[" IPV6 "\\])(:\\d*)?"
#define PATH(more) "(/" LETTER(":@/" more) "*)?"
#define PART(more, first) "(" AUTHORITY(more) PATH(more) "|/?(" first PATH(more) ")?)"
#define QUERY(more) "(\\?" LETTER(":@/?" more) "*)?(#" LETTER(":@/?" more) "*)?"
#define URI(more) "[A-Za-z][A-Za-z0-9+.-]*:" PART(more, LETTER(":@" more) "+") QUERY(more)
#define REFERENCE(more) URI(more) "|" PART(more, LETTER("@" more) "+") QUERY(more)
#define WIDE "\\u00A0-\\uD7FF"

#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,3}|\\*)?"
#define TEMPLATE                                                                                   \
    "([!#$&(-;=?-\\[\\]_a-z~]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
#define POINTER "(/([^~/]|~[01])*)*"

/* Patterns are not a regular language, so these are the ones with no group within a group. */
#define ESCAPE "\\\\[dDwWsS.*+?()\\[\\]{}|^$\\\\/]"
#define CLASS "\\[\\^?(a-z|A-Z|0-9|a-f|A-F|[\\w .,:@/+]|" ESCAPE ")+-?\\]"
#define COUNTED(atom) "(" atom ")(([*+?]|\\{\\d{1,3},?\\})[?]?)?"
#define SIMPLE COUNTED("[^\\\\\\[\\](){}|*+?^$]|" ESCAPE "|" CLASS) "|[|^$]"
#define PATTERN "(" SIMPLE "|" COUNTED("\\((\\?:)?(" SIMPLE ")*\\)") ")*"

static const struct format {
    const char *name;
    const char *strict;
    const char *loose; /* no validator takes more than this; NULL for any string */
} formats[] = {
    {"date", DATE, "\\d{4}-\\d\\d-\\d\\d\\n?"},
    {"date-time", DATE "[Tt]" TIME, "(?s)\\d{4}-\\d\\d-\\d\\d.+"},
    {"duration", DURATION, "(?s)[+-]?P.*"},
    {"email", EMAIL, "(?s).*@.*"},
    {"hostname", NO_LABEL("[Xx][Nn]") HOSTNAME, "[^ :/@]*"},
    {"idn-email", EMAIL, "(?s).*@.*"},
    {"idn-hostname", NO_LABEL("[^.]{2}") HOSTNAME, NULL},
    {"ipv4", IPV4, "[\\d.]+"},
    {"ipv6", IPV6, "(?s)[0-9A-Fa-f]*:.*"},
    {"iri", URI(WIDE), "(?s).+:.*"},
    {"iri-reference", REFERENCE(WIDE), NULL},
    {"json-pointer", POINTER, "(?s)(/.*)?"},
    {"regex", PATTERN, NULL},
    {"relative-json-pointer", "(0|[1-9]\\d?)(#|" POINTER ")", "(?s)\\d.*"},
    {"time", TIME, "(?s)\\d\\d:.*"},
    {"uri", URI(""), "(?s).+:.*"},
    {"uri-reference", REFERENCE(""), NULL},
    {"uri-template", TEMPLATE, NULL},
    {"uuid", HEX "{8}(-" HEX "{4}){3}-" HEX "{12}", "(?s).{32,}"},
};

uint32_t format_find(const char *name)
{
    for (uint32_t i = 0; i < COUNT(formats); i++) {
        if (strcmp(formats[i].name, name) == 0)
            return i;
    }
    return NO_FORMAT;
}

uint32_t format_strings(struct exprs *pool, uint32_t format)
{
    return regex_builtin(pool, formats[format].strict, 0);
}

uint32_t format_misfits(struct exprs *pool, uint32_t format)
{
    const char *loose = formats[format].loose;

    return loose ? expr_not(pool, regex_builtin(pool, loose, REGEX_WIDE)) : EXPR_NONE;
}
