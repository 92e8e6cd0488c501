<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="{{ name }}" timestamp="{{ timestamp }}" tests="{{ tests.len() }}" failures="{{ self.count(Mark::Failure) }}" errors="0" skipped="{{ self.count(Mark::Skipped) }}">
    <properties><property name="simulated" value="{{ simulated }}"/></properties>
    {%- for test in tests %}
    <testcase classname="{{ name }}" name="{{ test.name }}" time="{{ "{:.3}"|format(test.seconds) }}">
      {%- match test.mark %}
      {%- when Some(Mark::Failure) %}<failure message="{{ test.message() }}">{{ test.detail }}</failure>
      {%- when Some(Mark::Skipped) %}<skipped message="{{ test.message() }}"/>
      {%- when None %}<system-out>{{ test.detail }}</system-out>
      {%- endmatch -%}
    </testcase>
    {%- endfor %}
  </testsuite>
</testsuites>
