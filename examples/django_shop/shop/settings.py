from pathlib import Path

INSTALLED_APPS = [
    "django.contrib.admin",  # for its password reset pages
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "onceward.django",
    "shop",
]
MAILERS = {"default": {"BACKEND": "onceward.django.mail.EmailBackend"}}
ONCEWARD = {"SOURCE": "shop"}  # the encryption keys come from `onceward dev`, or ONCEWARD_KEYS

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parents[1] / "shop.db",
        # The relay writes to this file too.
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode = WAL"},
    }
}

# The rest is as in any Django project.
DEBUG = True
SECRET_KEY = "only-for-this-example"
ROOT_URLCONF = "shop.urls"
STATIC_URL = "static/"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
